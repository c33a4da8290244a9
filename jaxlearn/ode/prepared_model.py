"""Reuse, between short calls with one model, the work that depends on the model alone."""

import functools
from collections.abc import Callable, Hashable

import jax
import numpy as np

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.rule import State
from jaxlearn.core.types import PyTree
from jaxlearn.core.user_code import has_user_code
from jaxlearn.models.averaging import require_averaged_model
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.model import Model
from jaxlearn.models.validation.rule_outputs import compute_initial_state, explain_tracing_errors
from jaxlearn.ode.arguments import call_with_model
from jaxlearn.runtime.compilation import build_once, compile_function
from jaxlearn.runtime.resources import get_default_device
from jaxlearn.runtime.static_tree import StaticTree

MAX_CACHED_MODELS = 4


class PreparedModel:
    """A validated model without its labels, and its compiled functions. Instances are equal if their `source` is."""

    def __init__(self, source: Model) -> None:
        self.source = source
        self._executables: dict[Hashable, Callable[..., PyTree]] = {}

    def __hash__(self) -> int:
        return id(self.source)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PreparedModel) and other.source is self.source

    @functools.cached_property
    def model(self) -> Model:
        return strip_labels(require_averaged_model(self.source))

    @functools.cached_property
    def has_tracers(self) -> bool:
        return is_traced(self.model)

    @functools.cached_property
    def state_shapes(self) -> State:
        concrete_model = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype) if is_traced(x) else x, self.model)
        return build_once(_trace_state_shapes, StaticTree.split_leaves(concrete_model)[0])

    @functools.cached_property
    def state_domains(self) -> PyTree:
        return tuple(rule.state_domain() for rule in self.model.rules[: len(self.state_shapes)])

    def call_function(self, function: Callable[..., PyTree], options: tuple[Hashable, ...], *arrays: PyTree) -> PyTree:
        """`call_with_model(function, model, *options, *arrays)`. The leaves of `arrays` are floats and arrays."""
        if self.has_tracers or is_traced(arrays):
            return call_with_model(function, self.model, *options, *arrays)
        leaves, treedef = jax.tree.flatten(arrays)
        key = function, options, get_default_device(), treedef, *map(np.shape, leaves)
        if key not in self._executables:
            with explain_tracing_errors():
                self._executables[key] = compile_function(function, (self.model, *options), *arrays)
        return jax.tree.map(np.array, self._executables[key](*map(np.asarray, leaves)))


def prepare_model(model: Model) -> PreparedModel:
    """A model with user code is never reused, because that code can read state that changes between calls."""
    prepared = PreparedModel(model)
    return (None if is_traced(model) else _find_reusable(prepared)) or prepared


@functools.lru_cache(MAX_CACHED_MODELS)
def _find_reusable(prepared: PreparedModel) -> PreparedModel | None:
    has_mutable_array = any(isinstance(x, np.ndarray) and x.flags.writeable for x in jax.tree.leaves(prepared.source))
    return None if has_mutable_array or has_user_code(prepared.source) else prepared


def _trace_state_shapes(model: StaticTree) -> State:
    def compute_state(dynamic_leaves: list[jax.Array]) -> State:
        return compute_initial_state(model.join_leaves(dynamic_leaves).cast())

    with jax.enable_x64(True), explain_tracing_errors():
        return jax.eval_shape(compute_state, model.dynamic_shapes)
