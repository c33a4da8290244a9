"""A run whose rules keep tables, of which a round reads and writes a few entries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.row_cache import build_row_cache
from jaxlearn.compiler.scalarize import MAX_SCALAR_COUNT
from jaxlearn.compiler.tables import CATEGORICAL, Samplers, TableStep
from jaxlearn.core.distributions import Distribution
from jaxlearn.core.types import PyTree
from jaxlearn.models.model import AnyDistribution, Model
from jaxlearn.runtime.sampling import sample_categorical, sample_peaked
from jaxlearn.simulation.run import Run, RunState


@dataclass(frozen=True)
class TableRun(Run):
    """A `Run` whose step is rewritten by compiler/tables.py.

    Attributes:
        cached_leaves: `TableStep.cached_leaves`, which the first carry needs before a step is traced.
    """

    cached_leaves: tuple[int, ...] = ()

    def trace_step(self, carry: RunState, words: Sequence[Sequence[jax.Array]], step_index: jax.Array) -> TableStep:
        def take_step(carry: RunState, *arguments: PyTree) -> RunState:
            if (environment := self.model.environment) is not None:
                # The index is in range. Stating that lets the compiler drop the checks of all that derive from it.
                index = lax.clamp(np.int32(0), cast(jax.Array, carry.environment_state), np.int32(environment.size - 1))
                carry = carry._replace(environment_state=index)
            return Run.step(self, carry, *arguments)

        return TableStep(take_step, get_min_table_size(self.model), carry._replace(row_caches=None), words, step_index)

    def step(self, carry: RunState, words: Sequence[Sequence[jax.Array]], step_index: jax.Array) -> RunState:
        assert carry.row_caches is not None
        step = self.trace_step(carry, words, step_index)
        samplers = Samplers(sample_categorical, sample_peaked)
        next_carry, row_caches = step(samplers, carry.row_caches, carry._replace(row_caches=None), words, step_index)
        return next_carry._replace(row_caches=row_caches)

    def _init_accumulators(self, carry: RunState) -> RunState:
        leaves = jax.tree.leaves(carry.state)  # They are the first leaves of the carry.
        row_caches = {leaf_index: build_row_cache(leaves[leaf_index]) for leaf_index in self.cached_leaves}
        return super()._init_accumulators(carry)._replace(row_caches=row_caches)

    def _sample(self, distribution: AnyDistribution, words: Sequence[jax.Array]) -> jax.Array:
        if isinstance(distribution, Distribution):
            return super()._sample(distribution, words)
        return CATEGORICAL.bind(jnp.asarray(distribution), *words)


def get_min_table_size(model: Model) -> int:
    """A smaller array is split into scalars, or is a vector over actions. Both are faster in tiles of many runs."""
    return max(MAX_SCALAR_COUNT, *model.game.shape) + 1
