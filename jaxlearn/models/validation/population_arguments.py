"""Validate the `size`, `matching` and `agents` arguments of `Population`.

The `match` argument of each function holds the population's game, rules and starts.
"""

from collections.abc import Mapping, Sequence, Sized

import equinox as eqx
import jax
import numpy as np

from jaxlearn.core.arrays import copy_read_only, is_floating, is_traced
from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr, validate_integer
from jaxlearn.core.types import ParameterValues, PyTree
from jaxlearn.models import parameter_names
from jaxlearn.models.graphs import make_graph_matching, validate_adjacency_matrix
from jaxlearn.models.matching import Matching, ShuffleMatching, UniformMatching
from jaxlearn.models.model import Model

MAX_AGENTS = 10**7
DEFAULT_SIZE = 50
MATCHING_TYPES = {matching_type.name: matching_type for matching_type in (UniformMatching, ShuffleMatching)}


def find_role_asymmetry(match: Model) -> str | None:
    """The reason why the roles are not interchangeable, or `None` if they are. Traced values count as equal."""
    game = match.game
    if len(set(game.shape)) > 1:
        return "the roles have different numbers of actions"
    for tables in () if is_traced(game) else game.all_payoffs:
        # Every player must have player 0's table, and that table must not depend on the order of the opponents.
        permuted_tables = [np.moveaxis(np.asarray(table), player, 0) for player, table in enumerate(tables)]
        permuted_tables += [np.swapaxes(tables[0], axis, axis + 1) for axis in range(1, game.n_players - 1)]
        if not all(np.allclose(table, tables[0], rtol=1e-12, atol=0) for table in permuted_tables):
            return "the game is not symmetric"
    for name, role_values in (("rules", match.rules), ("starts", match.start)):
        if not is_traced(role_values) and not _are_all_equal(role_values):
            return f"the roles' {name} differ"
    return None


def make_matching(match: Model, size: object, matching: object, agents: Mapping[str, object]) -> Matching:
    """The matching for these arguments of `Population`, which also determines the populations' sizes."""
    role_count = match.game.n_players
    if not isinstance(agents, Mapping):
        raise InputError(
            f'agents must map names to a value for each agent, as in {{"rate": rates}}, not {truncate_repr(agents)}.'
        )
    asymmetry = find_role_asymmetry(match)
    if asymmetry is None and any("." in str(name) for name in agents):
        asymmetry = "agents names a role"

    if isinstance(matching, str):
        if matching not in MATCHING_TYPES:
            raise make_unknown_name_error(
                "matching", matching, [*MATCHING_TYPES, "an adjacency matrix", "a networkx graph"]
            )
        if size is None:
            size = next((len(values) for values in agents.values() if isinstance(values, Sized)), DEFAULT_SIZE)
        return MATCHING_TYPES[matching](_validate_sizes(size, role_count, asymmetry is None), role_count)

    matrix = validate_adjacency_matrix(matching)
    if role_count != 2:
        raise InputError(f"An edge joins two agents, but the game has {role_count} players.")
    if size is None:
        size = matrix.shape[0] if matrix.shape[0] == matrix.shape[1] else matrix.shape
    if asymmetry and _list_sizes(size) is None:
        raise InputError(
            f"A graph within one population needs interchangeable roles, but {asymmetry}. To join one population's "
            f"rows to another's columns, give size={matrix.shape}."
        )
    return make_graph_matching(matrix, _validate_sizes(size, role_count, asymmetry is None))


def validate_agent_values(match: Model, sizes: tuple[int, ...], agents: Mapping[str, object]) -> ParameterValues:
    """The per-agent parameters by full name, as read-only arrays with a leading axis of agents."""
    validated: ParameterValues = {}
    for full_name, (name, values) in parameter_names.expand_names(match, agents).items():
        if full_name.startswith("game."):
            raise InputError(f"{name} belongs to the game, so it cannot differ between agents.")
        array = copy_read_only(parameter_names.validate_value_array(match, full_name, name, values))
        size = sizes[parameter_names.get_player_index(full_name) % len(sizes)]
        if len(array) != size:
            raise InputError(f"agents gives {len(array):,} values of {name} for {size:,} agents.")
        validated[full_name] = array
    return validated


def _list_sizes(size: object) -> list[object] | None:
    """The entries of `size`, or `None` if it is a scalar."""
    return list(size) if np.ndim(size) else None  # type: ignore[arg-type, call-overload]


def _validate_sizes(size: object, role_count: int, has_interchangeable_roles: bool) -> tuple[int, ...]:
    """Each population's size. A scalar gives one population if the roles are interchangeable, else one per role."""
    sizes = _list_sizes(size)
    if sizes is None:
        sizes = [size] * (1 if has_interchangeable_roles else role_count)
    elif len(sizes) != role_count:
        raise InputError(f"size must be one number, or one for each of {role_count} roles, not {size!r}.")
    min_size = role_count // len(sizes)
    return tuple(validate_integer("size", entry, min_size, MAX_AGENTS) for entry in sizes)


def _are_all_equal(trees: Sequence[PyTree]) -> bool:
    """Whether `trees` are equal once their real leaves, Python floats included, are NumPy arrays."""
    first, *others = jax.tree.map(lambda leaf: np.asarray(leaf, float) if is_floating(leaf) else leaf, trees)
    return all(eqx.tree_equal(tree, first) for tree in others)
