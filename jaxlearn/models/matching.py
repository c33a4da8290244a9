"""Ways to draw the agents of a population who play in a step."""

import abc
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.distributions import Uniform
from jaxlearn.core.types import AnyArray, PyTree
from jaxlearn.models.indexing import get_row, set_row
from jaxlearn.models.model import Pick

type Group = tuple[jax.Array, ...]
"""For each role, the index in its population of the agent who fills it."""


class Encounters(NamedTuple):
    """Each agent's probability of playing in a round, and for each other role the mean policy that it then faces."""

    play_probabilities: Float[Array, " agents"]
    opponent_policies: list[Float[Array, "agents actions"]]


class Matching(eqx.Module):
    """A distribution over groups of `role_count` agents.

    Attributes:
        sizes: The size of the one population that fills every role, or of each role's population.
        name: The name in provenance, and except for graphs the value of `Population`'s `matching` argument.
    """

    sizes: tuple[int, ...] = eqx.field(static=True)
    role_count: int = eqx.field(static=True)
    name: ClassVar[str]

    @property
    def groups_per_round(self) -> int:
        return 1

    @property
    def max_play_probability(self) -> float:
        """An upper bound on the probability that a given agent plays in a round."""
        return self.groups_per_round * self.role_count / len(self.sizes) / min(self.sizes)

    def init_state(self) -> PyTree:
        """The initial state for `draw_next_group`."""
        return ()

    @abc.abstractmethod
    def draw_group(self, pick: Pick) -> Group:
        """A group from the marginal distribution that every group of a round has."""

    def draw_next_group(self, state: PyTree, group_index: jax.Array, pick: Pick) -> tuple[PyTree, Group]:
        """The next state, and the round's group number `group_index`, drawn conditionally on its earlier groups."""
        return state, self.draw_group(pick)

    @abc.abstractmethod
    def compute_encounters(self, population: int, policies: Sequence[Float[Array, "agents actions"]]) -> Encounters:
        """The encounters of the agents of `population`, given every population's `policies`."""


class UniformMatching(Matching):
    """One group in each round, drawn uniformly without replacement."""

    name = "pair"

    def draw_group(self, pick: Pick) -> Group:
        if len(self.sizes) > 1:
            return pick([Uniform(size) for size in self.sizes])
        # A Lehmer code: each rank is an index among the agents not yet drawn. Decode it from right to left.
        ranks = pick([Uniform(self.sizes[0] - role) for role in range(self.role_count)])
        agents = list(ranks)
        for earlier_role in reversed(range(self.role_count)):
            for role in range(earlier_role + 1, self.role_count):
                agents[role] = agents[role] + (agents[role] >= ranks[earlier_role]).astype(np.int32)
        return tuple(agents)

    def compute_encounters(self, population: int, policies: Sequence[Float[Array, "agents actions"]]) -> Encounters:
        size = self.sizes[population]
        if len(self.sizes) > 1:
            opponent_policies = [
                jnp.tile(policy.mean(0), (size, 1)) for role, policy in enumerate(policies) if role != population
            ]
        else:
            policy = policies[population]
            opponent_policies = [
                (policy.sum(0, keepdims=True) - policy) / (size - 1) for _ in range(self.role_count - 1)
            ]
        play_probability = self.groups_per_round * self.role_count / len(self.sizes) / size
        return Encounters(jnp.full(size, play_probability), opponent_policies)


class ShuffleMatching(UniformMatching):
    """A random partition of the agents into groups in each round. Agents who do not fill a group do not play.

    The groups play sequentially, which equals simultaneous play because they are disjoint. The state is a permutation
    of each population, and a group is the next few steps of a Fisher-Yates shuffle of it.
    """

    name = "everyone"

    @property
    def groups_per_round(self) -> int:
        return min(self.sizes) * len(self.sizes) // self.role_count

    def init_state(self) -> tuple[jax.Array, ...]:
        return tuple(jnp.arange(size, dtype=np.int32) for size in self.sizes)

    def draw_next_group(self, state: PyTree, group_index: jax.Array, pick: Pick) -> tuple[PyTree, Group]:
        roles_per_population = self.role_count // len(self.sizes)
        populations = [role // roles_per_population for role in range(self.role_count)]
        indices = [group_index * roles_per_population + role % roles_per_population for role in range(self.role_count)]
        offsets = pick([Uniform(self.sizes[population], index) for population, index in zip(populations, indices)])
        permutations = list(state)
        agents = []
        for population, index, offset in zip(populations, indices, offsets):
            # Swap the entries at `index` and `index + offset`. The one that moves to `index` plays.
            permutation = permutations[population]
            agent = get_row(permutation, index + offset)
            permutation = set_row(permutation, index + offset, get_row(permutation, index))
            permutations[population] = set_row(permutation, index, agent)
            agents.append(agent)
        return tuple(permutations), tuple(agents)


class GraphMatching(Matching):
    """One edge of a graph in each round. Unequal weights are sampled in constant time by Walker's alias method.

    Attributes:
        endpoints: The two agents of each edge, of shape (edges, 2).
        edge_probabilities: Each edge's weight, normalized to sum to 1.
        acceptance_probabilities: The probability of accepting a uniformly drawn edge, or `None` for equal weights.
        aliases: The edge that replaces a rejected one.
    """

    name = "graph"
    endpoints: AnyArray
    edge_probabilities: AnyArray
    acceptance_probabilities: AnyArray | None = None
    aliases: AnyArray | None = None

    @property
    def max_play_probability(self) -> float:
        return float(sum(np.bincount(self.endpoints[:, side], self.edge_probabilities).max() for side in (0, 1)))

    def draw_group(self, pick: Pick) -> Group:
        (edge,) = pick([Uniform(len(self.endpoints))])
        if self.acceptance_probabilities is not None:
            acceptance_probability = get_row(self.acceptance_probabilities, edge)
            (is_accepted,) = pick([jnp.stack([1 - acceptance_probability, acceptance_probability])])
            edge = jnp.where(is_accepted == 1, edge, get_row(self.aliases, edge))
        return tuple(get_row(self.endpoints, edge))

    def compute_encounters(self, population: int, policies: Sequence[Float[Array, "agents actions"]]) -> Encounters:
        sides = (0, 1) if len(self.sizes) == 1 else (population,)
        neighbor_policies = policies[-1 - population]  # The other population's, or the only one's.
        size = self.sizes[population]
        play_probabilities = jnp.zeros(size)
        policy_sums = jnp.zeros((size, neighbor_policies.shape[1]))
        for side in sides:
            play_probabilities = play_probabilities.at[self.endpoints[:, side]].add(self.edge_probabilities)
            policy_sums = policy_sums.at[self.endpoints[:, side]].add(
                self.edge_probabilities[:, None] * neighbor_policies[self.endpoints[:, 1 - side]]
            )
        return Encounters(play_probabilities, [policy_sums / play_probabilities[:, None]])
