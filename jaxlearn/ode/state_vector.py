"""The players' states as one flat vector, and the drift of that vector."""

import itertools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.domains import SIMPLEX, Interval
from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import State
from jaxlearn.core.types import AnyArray
from jaxlearn.models.model import Model
from jaxlearn.models.population import Population
from jaxlearn.models.validation.rule_outputs import compute_initial_state
from jaxlearn.ode.factorized_drift import compute_factorized_drift

type StateVector = Float[Array, " entries"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class StateVectorizer:
    """The position of each leaf of the state in the vector, and whether it holds probability vectors."""

    treedef: jax.tree_util.PyTreeDef
    shapes: tuple[tuple[int, ...], ...]
    is_simplex: tuple[bool, ...]
    has_nonnegative_domain: tuple[bool, ...]

    @classmethod
    def from_model(cls, model: Model) -> "StateVectorizer":
        """Call this inside a trace, because it runs the rules."""
        model = model.cast()
        state = compute_initial_state(model)
        domains = [
            jax.tree.map(
                lambda domain, subtree: jax.tree.map(lambda _: domain, subtree),
                rule.state_domain(),
                player_state,
            )
            for rule, player_state in zip(model.rules, state)
        ]
        leaves, treedef = jax.tree.flatten(state)
        policies = model.policy(state)
        # A leaf that is itself a policy holds probabilities, whether or not its rule declares that.
        is_simplex = tuple(
            domain == SIMPLEX or any(leaf is policy for policy in policies)
            for domain, leaf in zip(jax.tree.leaves(domains), leaves)
        )
        has_nonnegative_domain = tuple(
            isinstance(domain, Interval) and domain.lower == 0 for domain in jax.tree.leaves(domains)
        )
        vectorizer = cls(treedef, tuple(leaf.shape for leaf in leaves), is_simplex, has_nonnegative_domain)
        if not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves):
            vectorizer._require_continuous(model)
        return vectorizer

    @property
    def leaf_slices(self) -> list[slice]:
        offsets = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        return list(map(slice, offsets[:-1], offsets[1:]))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def simplex_slices(self) -> list[slice]:
        """The entries of each probability vector. A population's leaf has one for each agent."""
        return [
            slice(first, first + shape[-1])
            for entries, shape, is_simplex in zip(self.leaf_slices, self.shapes, self.is_simplex)
            if is_simplex
            for first in range(entries.start, entries.stop, shape[-1])
        ]

    @property
    def in_simplex(self) -> np.ndarray:
        """Whether each entry of the vector is a probability."""
        return np.repeat(np.array(self.is_simplex, bool), [math.prod(shape) for shape in self.shapes])

    @property
    def is_nonnegative(self) -> np.ndarray:
        """Whether each entry of the vector is a probability, or has a domain that starts at 0."""
        sizes = [math.prod(shape) for shape in self.shapes]
        return self.in_simplex | np.repeat(np.array(self.has_nonnegative_domain, bool), sizes)

    def unflatten_state(self, vector: AnyArray) -> State:
        """The state in the last axis of `vector`."""
        leaves = (
            vector[..., entries].reshape(vector.shape[:-1] + shape)
            for entries, shape in zip(self.leaf_slices, self.shapes)
        )
        return jax.tree.unflatten(self.treedef, leaves)

    def project_state(self, vector: StateVector) -> State:
        """The state, with its probabilities clipped at 0 and normalized."""
        leaves = jax.tree.leaves(self.unflatten_state(vector))
        projected = (_project_to_simplex(leaf) if flag else leaf for leaf, flag in zip(leaves, self.is_simplex))
        return jax.tree.unflatten(self.treedef, projected)

    def project_vector(self, vector: StateVector) -> StateVector:
        return flatten_state(self.project_state(vector))

    def compute_drift(self, model: Model, vector: StateVector) -> StateVector:
        """The right-hand side of the ODE, for a cast model."""
        return flatten_state(compute_exact_drift(model, self.unflatten_state(vector)))

    def _require_continuous(self, model: Model) -> None:
        try:
            jax.eval_shape(lambda: self.compute_drift(model, jnp.zeros(self.size)))
        except (TypeError, IndexError) as error:
            raise InputError(
                f"The ODE needs a state that can vary continuously, but a rule needs whole numbers in it: {error}"
            ) from None


def compute_exact_drift(model: Model, state: State) -> State:
    """The drift of a cast model. A population has a faster method than enumerating every meeting."""
    return model.compute_drift(state) if isinstance(model, Population) else compute_factorized_drift(model, state)


def flatten_state(state: State) -> StateVector:
    """The leaves of `state`, concatenated."""
    leaves = [jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(state)]
    return jnp.concatenate([leaf for leaf in leaves if leaf.size] or [jnp.zeros(0)])


def _project_to_simplex(probabilities: AnyArray) -> jax.Array:
    probabilities = jnp.where(probabilities < 0, 0, probabilities)
    return probabilities * (1 / probabilities.sum(-1, keepdims=True))
