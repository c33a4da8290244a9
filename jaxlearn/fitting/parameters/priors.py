"""Convert the `priors` argument of `fit` to log densities with a support."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.core.domains import POSITIVE, REAL
from jaxlearn.core.errors import InputError, truncate_repr

SUPPORT_MARGIN = 1e-9
"""The fraction of a finite support that is excluded at each end, where many densities are 0 or infinite."""


class Prior(NamedTuple):
    """The prior distribution of one parameter's value."""

    log_density_fn: Callable[[np.ndarray], ArrayLike]
    support: tuple[float, float] = (-math.inf, math.inf)

    def compute_log_density(self, values: np.ndarray) -> np.ndarray:
        """Return a float64 array with the shape of `values`. `log_density_fn` may use NumPy or JAX."""
        with jax.enable_x64(True), np.errstate(all="ignore"):
            return np.broadcast_to(np.asarray(self.log_density_fn(values), float), np.shape(values))


def parse_prior(name: str, prior: object) -> Prior | None:
    """Return the prior of parameter `name`, from a SciPy distribution, a log density, a normal's (mean, sd) or None."""
    if prior is None:
        return None
    if hasattr(prior, "logpdf") and hasattr(prior, "support"):
        lower, upper = map(float, prior.support())
        margin = SUPPORT_MARGIN * (upper - lower) if math.isfinite(upper - lower) else 0
        return Prior(prior.logpdf, (lower + margin, upper - margin))
    if callable(prior):
        return Prior(prior)
    if isinstance(prior, tuple | list) and len(prior) == 2:
        mean = REAL.validate_value(f"The prior mean of {name}", prior[0])
        sd = POSITIVE.validate_value(f"The prior SD of {name}", prior[1])
        return Prior(lambda value: -(((value - mean) / sd) ** 2) / 2 - math.log(sd * math.sqrt(math.tau)))
    raise InputError(
        f"priors[{name!r}] must be a SciPy distribution, a function that returns the log density, or the "
        f"(mean, standard deviation) of a normal distribution, not {truncate_repr(prior)}."
    )
