"""The signed steps of every agent in a `Match` or `Population`, and the outcomes at which all can lock in."""

from typing import NamedTuple

import numpy as np

from jaxlearn.models import parameter_names
from jaxlearn.models.linear_rules import compute_rule_steps, unwrap_tremble
from jaxlearn.models.matching import GraphMatching
from jaxlearn.models.model import Model
from jaxlearn.models.population import Population


class AgentSteps(NamedTuple):
    """The agents of a model, with a row for each distinct set of parameter values in each role.

    Attributes:
        steps: For each role, rate times stimulus, indexed `[row, a1, ..., aN]`.
        trembles: The probability of a tremble in each row of each role, concatenated.
        shares_roles: Whether the same agents take every role. They then cannot all play an asymmetric outcome.
        is_connected: Whether the graph of the pairs who can meet is connected.
    """

    steps: list[np.ndarray]
    trembles: np.ndarray
    shares_roles: bool
    is_connected: bool

    def find_absorbing_outcomes(self, *, strict: bool) -> list[tuple[int, ...]]:
        """The outcomes that every group can play forever. With `strict`, only those that satisfy every agent."""
        min_steps = np.min([steps.min(0) for steps in self.steps], 0)
        outcomes = np.argwhere((min_steps > 0 if strict else min_steps >= 0) & ~self.trembles.any())
        if self.shares_roles:
            outcomes = outcomes[(outcomes == outcomes[:, :1]).all(1)]
        return list(map(tuple, outcomes.tolist()))


def compute_agent_steps(model: Model) -> AgentSteps:
    """The steps of Cross or Bush-Mosteller learners. One population on a bipartite graph has a side in each role."""
    is_connected, is_first_side = _analyze_graph(model) if isinstance(model, Population) else (True, None)
    roles = range(model.game.n_players)
    selections = [slice(None) for _ in roles] if is_first_side is None else [is_first_side, ~is_first_side]
    steps, trembles = zip(*(_compute_role_steps(model, role, selections[role]) for role in roles))
    shares_roles = is_first_side is None and len(set(model.population_indices)) < len(roles)
    return AgentSteps(list(steps), np.concatenate(trembles), shares_roles, is_connected)


def _compute_role_steps(model: Model, role: int, selection: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps and tremble probabilities for each distinct row of parameters among the selected agents of `role`."""
    shape = model.game.shape
    row_count = 1
    if isinstance(model, Population):
        columns = {
            name: values[selection]
            for name, values in model.agents.items()
            if name.startswith(f"{role}.") and name != f"{role}.start"
        }
        model = model.get_match()
        if columns:
            rows = np.unique(np.stack(list(columns.values()), 1), axis=0)
            row_count = len(rows)
            model = parameter_names.assign_parameters(
                model, dict(zip(columns, rows.T.reshape(len(columns), row_count, *[1] * len(shape))))
            )
    rule, tremble = unwrap_tremble(model.rules[role], shape[role])
    steps = np.broadcast_to(compute_rule_steps(rule, model, role), (row_count, *shape))
    return steps, np.broadcast_to(np.ravel(tremble), row_count)


def _analyze_graph(population: Population) -> tuple[bool, np.ndarray | None]:
    """Whether the graph is connected, and if it splits one population into two sides, a mask of the first side."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    sizes = population.sizes
    matching = population.matching
    if not isinstance(matching, GraphMatching):
        return True, np.array([True, False]) if sizes == (2,) and matching.role_count == 2 else None
    agent_count = sum(sizes)
    sources = matching.endpoints[:, 0]
    targets = matching.endpoints[:, 1] + (agent_count - sizes[-1])  # A second population is numbered after the first.
    adjacency = sparse.coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(agent_count, agent_count))
    is_connected = connected_components(adjacency, directed=False, return_labels=False) == 1
    if len(sizes) > 1 or not is_connected:
        return is_connected, None
    # The bipartite double cover of a connected graph has two components exactly if the graph is bipartite.
    double_cover = sparse.block_array([[None, adjacency], [adjacency, None]])
    component_count, labels = connected_components(double_cover, directed=False)
    return True, labels[:agent_count] == labels[0] if component_count == 2 else None
