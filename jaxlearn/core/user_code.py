"""Distinguish user-defined code from library code."""

from types import FrameType

import equinox as eqx
import numpy as np

from jaxlearn.core.types import PyTree

LIBRARY_PACKAGES = ("jaxlearn", "jax", "equinox", "numpy", "scipy", "abc", "builtins", "contextlib")
_DATA_TYPES = frozenset({str, int, float, bool, type(None), np.ndarray})


def is_user_defined(value: object) -> bool:
    """Whether a function, or an object's class, is defined outside jaxlearn."""
    return (getattr(value, "__module__", None) or "").partition(".")[0] != "jaxlearn"


def is_user_frame(frame: FrameType) -> bool:
    """Whether `frame` executes code from outside `LIBRARY_PACKAGES`."""
    return frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARY_PACKAGES


def has_user_code(tree: PyTree) -> bool:
    """Whether `tree` contains a user-defined Equinox module or callable. Static fields are included."""
    if type(tree) in _DATA_TYPES:  # Most nodes are data, and `isinstance` is slow for an abstract class.
        return False
    if isinstance(tree, eqx.Module):
        return is_user_defined(tree) or has_user_code(vars(tree))
    if isinstance(tree, dict | tuple | list):
        return any(map(has_user_code, tree.values() if isinstance(tree, dict) else tree))
    return callable(tree) and not isinstance(tree, type) and is_user_defined(tree)
