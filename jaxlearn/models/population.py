"""The model in which agents are drawn at random from populations to play."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.rule import Rule, State
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.models import expectation, parameter_names
from jaxlearn.models.indexing import get_row, set_row
from jaxlearn.models.match import Match
from jaxlearn.models.matching import Encounters, Group, Matching
from jaxlearn.models.model import Event, Model, Pick, StepResult
from jaxlearn.models.validation.arguments import validate_game, validate_rules, validate_start
from jaxlearn.models.validation.population_arguments import find_role_asymmetry, make_matching, validate_agent_values
from jaxlearn.models.validation.rule_outputs import compute_initial_state
from jaxlearn.rules.fixed import Fixed


class GroupEvent(NamedTuple):
    """A population's event: the group that was drawn, and the event of its match."""

    group: Group
    event: Event


class Population(Model):
    """Agents who are drawn at random to play. Only those who play learn (Izquierdo et al. 2007).

    A player's policy is the mean over the agents who can fill its role. The state has one entry for each population,
    whose arrays have a leading axis of agents.

    Args:
        game: The game.
        rules: One rule for all roles, or a list with one for each.
        size: The number of agents. One number gives one population if the game, rules and starts are the same for every
            role, and otherwise a population of that size for each role. A list gives each role's population size. A
            graph implies it.
        start: Each role's initial probabilities; `None` is uniform.
        matching: `"pair"`: one random group in each round. `"everyone"`: all agents, in new random groups in each
            round. Or an adjacency matrix or networkx graph: one edge in each round, drawn in proportion to its weight.
        agents: A value for each agent, by parameter name, such as `{"rate": rates, "start": starts}`.

    Example:
        >>> import jaxlearn as jl
        >>> Population(jl.games.chicken(), jl.rules.Cross(), size=50).sizes
        (50,)
    """

    game: Game
    rules: tuple[Rule, ...]
    start: tuple[AnyArray, ...]
    matching: Matching
    agents: ParameterValues

    def __init__(
        self,
        game: Game,
        rules: Rule | Sequence[Rule],
        size: int | Sequence[int] | None = None,
        start: object = None,
        matching: object = "pair",
        agents: Mapping[str, object] | None = None,
    ) -> None:
        match = _make_unvalidated_match(validate_game(game), validate_rules(game, rules), validate_start(game, start))
        if match.environment is not None:
            raise InputError(
                "A Population does not support a StochasticGame or a rule with memory of past actions, because its "
                "agents change opponents. Use a Match."
            )
        self.matching = make_matching(match, size, matching, agents or {})
        self.agents = validate_agent_values(match, self.matching.sizes, agents or {})
        # The rules take the first agent's values, because setting an optional parameter can change the state's shape.
        match = parameter_names.assign_parameters(match, {name: values[0] for name, values in self.agents.items()})
        self.game = match.game
        self.rules = match.rules
        self.start = match.start

    def __check_init__(self) -> None:
        self.check()

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of agents in the single population, or in each role's population."""
        return self.matching.sizes

    @property
    def population_indices(self) -> tuple[int, ...]:
        return tuple(role % len(self.sizes) for role in range(self.game.n_players))

    @property
    def steps_per_round(self) -> int:
        return self.matching.groups_per_round

    @property
    def max_play_probability(self) -> float:
        return self.matching.max_play_probability

    @property
    def per_agent_names(self) -> Collection[str]:
        return self.agents.keys()

    def get_extra_provenance(self) -> dict[str, Any]:
        entries = {"sizes": list(self.sizes), "matching": self.matching.name, "set_by_agent": list(self.agents)}
        return {"population": entries}

    def get_match(self, group: Group | None = None) -> Match:
        """The match between the agents of `group`. By default, each role has its first agent's parameters."""
        match = _make_unvalidated_match(self.game, self.rules, self.start)
        if group is None:
            return match
        group_values = {
            name: get_row(values, group[parameter_names.get_player_index(name)]) for name, values in self.agents.items()
        }
        return parameter_names.assign_parameters(match, group_values)

    def get_extreme_matches(self) -> list[Model]:
        """A match for each agent that has the largest, the smallest or the smallest nonzero value of a parameter."""
        populations = {name: self.population_indices[parameter_names.get_player_index(name)] for name in self.agents}
        extreme_agents = {
            (populations[name], agent) for name, values in self.agents.items() for agent in _find_extreme_rows(values)
        }
        matches: list[Model] = []
        for population, agent in sorted(extreme_agents):
            agent_values = {
                name: values[agent] for name, values in self.agents.items() if populations[name] == population
            }
            matches.append(parameter_names.assign_parameters(self.get_match(), agent_values))
        return matches or [self.get_match()]

    def check(self) -> None:
        if is_traced(self):
            return
        for match in self.get_extreme_matches():
            match.check()
        if self.has_shared_population and (asymmetry := find_role_asymmetry(self.get_match())):
            raise InputError(
                f"One population fills every role, but {asymmetry}. Give size as a list, with one entry for each role."
            )

    def init(self) -> tuple[State, ...]:
        return self._map_agents(lambda match, role: compute_initial_state(match)[role])

    def policy(self, state: tuple[State, ...]) -> tuple[jax.Array, ...]:
        mean_policies = [_average_policies(policies) for policies in self.compute_agent_policies(state)]
        return tuple(mean_policies[population] for population in self.population_indices)

    def compute_agent_policies(self, state: tuple[State, ...]) -> tuple[jax.Array, ...]:
        def compute_policy(match: Match, role: int, agent_state: State) -> jax.Array:
            return match.rules[role].policy(agent_state, match.get_seat(role))

        return self._map_agents(compute_policy, state)

    def event(self, state: tuple[State, ...], pick: Pick) -> GroupEvent:  # type: ignore[override]
        group = self.matching.draw_group(pick)
        return GroupEvent(group, self.get_match(group).event(self._gather_states(state, group), pick))

    def increment(self, state: tuple[State, ...], event: GroupEvent) -> tuple[State, ...]:  # type: ignore[override]
        increments = self.get_match(event.group).increment(self._gather_states(state, event.group), event.event)
        return self._scatter_states(jax.tree.map(jnp.zeros_like, state), event.group, increments)

    def init_matching_state(self) -> PyTree:
        return self.matching.init_state()

    def play_step(self, state: State, matching_state: PyTree, step_index: jax.Array, pick: Pick) -> StepResult:
        """Draw a group, play its match and write back its agents' states, in time independent of the sizes."""
        if self.steps_per_round > 1:
            completed_rounds, group_index = divmod(step_index - 1, self.steps_per_round)
        else:
            completed_rounds = step_index - 1
            group_index = step_index * 0
        matching_state, group = self.matching.draw_next_group(matching_state, group_index.astype(np.int32), pick)
        result = self.get_match(group).play_step(self._gather_states(state, group), (), completed_rounds + 1, pick)
        return result._replace(state=self._scatter_states(state, group, result.state), matching_state=matching_state)

    def compute_drift(self, state: tuple[State, ...]) -> tuple[State, ...]:
        """Each agent's expected increment in one round.

        An agent's drift is its probability of playing, times its drift against `Fixed` opponents with the mean policy
        of the agents that it can meet. The cost is therefore linear in the number of agents.
        """
        if self.agents and len(self.sizes) == 1 and self.game.n_players > 2:
            # Two opponents drawn without replacement from heterogeneous agents are dependent, so enumerate all groups.
            return jax.tree.map(lambda leaf: self.steps_per_round * leaf, expectation.compute_drift(self, state))
        policies = self.compute_agent_policies(state)

        def compute_agent_drift(match: Match, role: int, agent_state: State, encounters: Encounters) -> State:
            rules: list[Rule] = [
                replace_fields(Fixed(), probabilities=policy) for policy in encounters.opponent_policies
            ]
            states: list[State] = [jnp.zeros(0)] * len(rules)
            rules.insert(role, match.rules[role])
            states.insert(role, agent_state)
            drift = expectation.compute_drift(replace_fields(match, rules=tuple(rules)), tuple(states))[role]
            return jax.tree.map(lambda leaf: encounters.play_probabilities * leaf, drift)

        encounters = [self.matching.compute_encounters(population, policies) for population in range(len(state))]
        return self._map_agents(compute_agent_drift, state, encounters)

    def _map_agents(self, function: Callable[..., PyTree], *inputs: Sequence[PyTree]) -> tuple[PyTree, ...]:
        """Vectorize `function(match, role, *agent_inputs)` over the agents of each population.

        Each of `inputs`, like the result, has one entry for each population, with a leading axis of agents. The agents
        of population `i` take role `i`, and `match` has the agent's parameters in that role.
        """

        def map_population(role: int) -> PyTree:
            def apply_to_agent(agent_values: ParameterValues, *agent_inputs: PyTree) -> PyTree:
                return function(parameter_names.assign_parameters(self.get_match(), agent_values), role, *agent_inputs)

            role_values = {
                name: values for name, values in self.agents.items() if parameter_names.get_player_index(name) == role
            }
            role_inputs = [entries[role] for entries in inputs]
            return jax.vmap(apply_to_agent, axis_size=self.sizes[role])(role_values, *role_inputs)

        return tuple(map(map_population, range(len(self.sizes))))

    def _gather_states(self, state: tuple[State, ...], group: Group) -> tuple[State, ...]:
        """The state of the match between the agents of `group`."""
        return tuple(get_row(state[population], agent) for population, agent in zip(self.population_indices, group))

    def _scatter_states(self, state: tuple[State, ...], group: Group, match_state: State) -> tuple[State, ...]:
        """`state` with the rows of the agents of `group` replaced by their entries in `match_state`."""
        population_states = list(state)
        for population, agent, agent_state in zip(self.population_indices, group, match_state):
            population_states[population] = set_row(population_states[population], agent, agent_state)
        return tuple(population_states)


def _make_unvalidated_match(game: Game, rules: tuple[Rule, ...], start: tuple[AnyArray, ...]) -> Match:
    """A `Match` that bypasses `check`, because per-agent values may replace values that would fail it."""
    return replace_fields(object.__new__(Match), game=game, rules=rules, start=start, environment_state=None)


def _find_extreme_rows(values: AnyArray) -> list[int]:
    """The rows with the largest entry, the nonzero entry of least magnitude, and the smallest entry."""
    rows = np.reshape(values, (len(values), -1))
    nonzero_magnitudes = np.where(rows != 0, np.abs(rows), np.inf)
    return [int(rows.max(1).argmax()), int(nonzero_magnitudes.min(1).argmin()), int(rows.min(1).argmin())]


def _average_policies(policies: Float[Array, "agents actions"]) -> Float[Array, " actions"]:
    # A float32 sum over many agents would lose precision.
    with jax.enable_x64(True):
        return policies.mean(0, dtype=np.float64).astype(policies.dtype)
