"""The distributions from which a round draws, other than a categorical one, which is a plain probability vector.

The simulator samples each distribution exactly. An expectation instead sums over its branches: the nodes and weights
of a quadrature rule.
"""

import abc
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

NORMAL_LIMIT = 6.0
"""Normal draws are limited to this many standard deviations, which 2 in 1e9 would exceed."""


class Distribution(eqx.Module):
    """A scalar distribution with `size` branches."""

    size: int = eqx.field(static=True)

    @abc.abstractmethod
    def get_branch(self, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The value and the probability of branch `index`."""


type Sampler = Callable[[Sequence[Distribution | jax.Array]], Sequence[jax.Array]]
"""Returns one value for each distribution or probability vector: a random draw, or a selected branch."""


class Uniform(Distribution):
    """The discrete uniform distribution on `range(size - excluded)`. `excluded` may be traced."""

    excluded: int | jax.Array = 0

    def get_branch(self, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        count = self.size - self.excluded
        return index, jnp.where(index < count, 1 / count, 0)


class Normal(Distribution):
    """The standard normal distribution. Its branches are evenly spaced, which suits non-smooth integrands."""

    def get_branch(self, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        values = np.linspace(-NORMAL_LIMIT, NORMAL_LIMIT, self.size)
        weights = np.exp(-(values**2) / 2)
        return jnp.asarray(values)[index], jnp.asarray(weights / weights.sum())[index]


class BinomialShare(Distribution):
    """The distribution of `Binomial(trials, probability) / trials`, for `1 <= trials <= max_trials`.

    Its two branches match the mean and the variance, so a rule that is linear in the value has an exact drift and
    covariance.
    """

    trials: jax.Array
    probability: jax.Array
    max_trials: int = eqx.field(static=True)

    def __init__(self, trials: jax.Array, probability: jax.Array, max_trials: int) -> None:
        self.size = 2
        self.trials = trials
        self.probability = probability
        self.max_trials = max_trials

    def get_branch(self, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        # The two values lie on either side of the mean, within [0, 1], and are smooth in `probability`.
        low = self.probability * (1 - 1 / jnp.sqrt(self.trials))
        high = low + 1 / jnp.sqrt(self.trials)
        return jnp.where(index == 1, high, low), jnp.where(index == 1, self.probability, 1 - self.probability)


def select_branch(distribution: Distribution | jax.Array, index: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The value and the probability of branch `index` of a `Distribution` or of a probability vector."""
    if isinstance(distribution, Distribution):
        return distribution.get_branch(index)
    return index, jnp.where(jnp.arange(distribution.size, dtype=index.dtype) == index, distribution, 0).sum()
