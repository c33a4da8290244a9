"""Type aliases that several packages share."""

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

__all__ = ["ActionVector", "AnyArray", "ParameterValues", "PyTree", "Scalar"]

type AnyArray = jax.Array | np.ndarray
"""A NumPy array outside a trace, or a JAX array or tracer inside one."""

type Scalar = float | jax.Array | np.ndarray
"""A Python number or an array of shape ()."""

type ActionVector = Float[Array, " actions"]
"""One value for each action of one player, such as a policy or a one-hot action."""

type ParameterValues = dict[str, AnyArray]
"""Values by full parameter name, such as `"0.rate"`."""
