"""Simulate experiments in which each subject has its own parameter values, and may change partners between rounds.

Each match is a `simulation.run.Run`, so its rounds and draws are those of `simulate`. This module adds the parameter
values and the moves between seats. Those moves couple the matches, so all of them advance in one `lax.scan`, not as
the independent elements of a batch.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, UInt32
from numpy.typing import ArrayLike

from jaxlearn.core.choices import Choices, require_stateless_game
from jaxlearn.core.domains import to_float_array
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.rule import State
from jaxlearn.core.types import PyTree
from jaxlearn.fitting.likelihood.memory import attach_memory
from jaxlearn.io.choices.runs import convert_profiles_to_choices
from jaxlearn.models import parameter_names
from jaxlearn.models.learners import get_learner_indices, validate_match
from jaxlearn.models.match import Match
from jaxlearn.runtime.compilation import compile_function
from jaxlearn.runtime.precision import DOUBLE
from jaxlearn.simulation.recorders import LastActionsRecorder, LastPayoffsRecorder, Recorder
from jaxlearn.simulation.run import Run, RunState
from jaxlearn.studies.schedule import Populations, Schedule, draw_schedule

MAX_TRIALS = 2**27
MAX_INT64_SEED = 2**63 - 1

type _PlayerValues = tuple[dict[str, Array], ...]
"""For each player, parameter values by short name, such as `"rate"`."""

type _Records = dict[str, Array]
"""The `"actions"` and, if the game draws them, the `"payoffs"`. The first axes of each are (rounds, players)."""


class _Matches(NamedTuple):
    """The loop state. Every array has a leading axis of matches."""

    player_values: _PlayerValues
    carry: RunState


class _RoundInputs(NamedTuple):
    """`source_seats` holds, for each population and seat, the seat that its learner had in the previous round."""

    number: Int[Array, ""]
    key: PRNGKeyArray
    source_seats: list[Int[Array, " seats"]]


def simulate_choices(
    model: Match,
    rounds: int = 100,
    subjects: int = 100,
    values: Mapping[str, ArrayLike] | None = None,
    *,
    rematch: bool = False,
    seed: int = 0,
) -> Choices:
    """Simulate an experiment. Consecutive subjects fill the roles of each group; `Fixed` players are not subjects.

    Args:
        model: The game and the rules.
        rounds: The number of rounds that each subject plays.
        subjects: The number of subjects.
        values: By parameter name, a value for each subject.
        rematch: Whether each round draws new groups, of one subject from each role. All the subjects are then one
            session; otherwise each group is a session.
        seed: The random seed.

    Example:
        >>> import jaxlearn as jl
        >>> model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.QLearning())
        >>> simulate_choices(model, rounds=50, subjects=4, values={"rate": [0.1, 0.2, 0.3, 0.4]}).format_headline
        '4 subjects, 200 choices of C/D'
    """
    return simulate_subjects(
        model,
        get_learner_indices(validate_match(model, supports_environment=True)),
        rounds,
        subjects,
        values or {},
        rematch,
        seed,
    )


def simulate_subjects(
    model: Match,
    learners: list[int],
    rounds: int,
    subjects: int,
    values: Mapping[str, ArrayLike],
    rematch: bool,
    seed: int,
) -> Choices:
    """Like `simulate_choices`, but the subjects are the players in `learners`."""
    subject_count = validate_integer("subjects", subjects, 1, MAX_TRIALS)
    seed = validate_integer("seed", seed, 0, MAX_INT64_SEED)
    match_count = -(-subject_count // len(learners))
    round_count = validate_round_count(rounds, match_count * len(learners))
    for name in values:
        if not any(
            full_name.partition(".")[0] in map(str, learners)
            for full_name in parameter_names.find_parameters(model, name)
        ):
            raise InputError(f"{name} in values is not a parameter of the subjects, who are players {learners}.")
    match_values = {}
    for full_name, (name, subject_values) in parameter_names.expand_names(model, values).items():
        if to_float_array(name, subject_values).shape[:1] != (subject_count,):
            raise InputError(f"{name} in values must have a value for each of {subject_count} subjects.")
        if (player := int(full_name.partition(".")[0])) in learners:
            # Surplus seats in the last match reuse the first subjects' values, and are removed from the result.
            subject_indices = (np.arange(match_count) * len(learners) + learners.index(player)) % subject_count
            match_values[full_name] = parameter_names.validate_value_array(model, full_name, name, subject_values)[
                subject_indices
            ]
    pool_indices = np.zeros(match_count, int) if rematch else np.arange(match_count)
    populations = tuple((player,) for player in range(model.game.n_players))
    # A child generator keeps the schedule independent of parameter values that the caller drew from `seed`.
    schedule = draw_schedule(pool_indices, populations, round_count, np.random.default_rng(seed).spawn(1)[0])
    data = simulate_schedule(model, learners, match_values, schedule, round_count, seed)
    return data if len(data.subjects) == subject_count else data.select(subject=np.arange(subject_count))


def validate_round_count(rounds: object, subject_count: int) -> int:
    round_count = validate_integer("rounds", rounds, 1, MAX_TRIALS)
    if subject_count * round_count > MAX_TRIALS:
        raise InputError(
            f"{subject_count:,} subjects and {round_count:,} rounds are {subject_count * round_count:,} trials, but "
            f"the limit is {MAX_TRIALS:,}."
        )
    return round_count


def simulate_schedule(
    model: Match,
    learners: Sequence[int],
    match_values: dict[str, np.ndarray],
    schedule: Schedule,
    round_count: int,
    seed: int,
) -> Choices:
    """Simulate the matches of `schedule`, and return the trials of the players in `learners`.

    `match_values` holds, by full parameter name, the value for the learner who starts in each match.
    """
    match_count = len(schedule.pool_indices)
    require_stateless_game(model.game)
    _validate_extreme_values(model, match_values)
    # Each subject carries its own memory between seats, and starts without one, as in the likelihood.
    model = replace_fields(model, rules=tuple(map(attach_memory, model.rules)))
    learner_seats = [_invert_permutations(seating) for seating in schedule.seating]
    # Each round permutes the previous round's order, so that the states need one gather and no scatter.
    source_seats = [
        np.concatenate([seating[:1], np.take_along_axis(seats[:-1], seating[1:], 1)])
        for seating, seats in zip(schedule.seating, learner_seats)
    ]
    static_arguments = model, match_count, round_count, schedule.populations
    arguments = match_values, source_seats, np.array(seed)
    records = compile_function(_simulate_matches, static_arguments, *arguments)(*arguments)
    return _collect_choices(model, learners, schedule, learner_seats, records)


def _validate_extreme_values(model: Match, match_values: dict[str, np.ndarray]) -> None:
    """Run the rules' checks on the matches with the smallest and the largest value of each parameter."""
    for find_extreme in (np.argmin, np.argmax):
        for match in {int(find_extreme(column.reshape(len(column), -1)[:, 0])) for column in match_values.values()}:
            model.replace({full_name: column[match] for full_name, column in match_values.items()})


def _invert_permutations(permutations: np.ndarray) -> np.ndarray:
    inverses = np.empty_like(permutations)
    np.put_along_axis(inverses, permutations, np.arange(permutations.shape[1], dtype=permutations.dtype), 1)
    return inverses


def _simulate_matches(
    template: Match,
    match_count: int,
    round_count: int,
    populations: Populations,
    match_values: dict[str, Array],
    source_seats: list[Int[Array, "rounds seats"]],
    seed: Int[Array, ""],
) -> _Records:
    """Return records of shape (rounds, players, matches)."""
    player_count = template.game.n_players
    measures: dict[str, Recorder] = {"actions": LastActionsRecorder()}
    if template.game.payoff_range(0) is not None:
        measures["payoffs"] = LastPayoffsRecorder()

    def build_run(player_values: _PlayerValues) -> Run:
        values = {f"{player}.{name}": x for player in range(player_count) for name, x in player_values[player].items()}
        return Run(parameter_names.assign_parameters(template, values).cast(), measures, DOUBLE)

    def step_match(number: Array, match: _Matches, words: UInt32[Array, "draws words"]) -> tuple[RunState, PyTree]:
        run = build_run(match.player_values)
        carry = run.step(match.carry, [list(draw_words) for draw_words in words], number)
        return carry, run.record(carry, number)

    def step_matches(matches: _Matches, inputs: _RoundInputs) -> tuple[_Matches, _Records]:
        matches = _move_learners(matches, populations, inputs.source_seats)
        words = _generate_random_words(inputs.key, player_count, match_count, draw_count)
        carry, records = jax.vmap(functools.partial(step_match, inputs.number))(matches, words)
        return matches._replace(carry=carry), {name: jnp.stack(by_player) for name, by_player in records.items()}

    player_values = tuple(
        {name.partition(".")[2]: column for name, column in match_values.items() if name.startswith(f"{player}.")}
        for player in range(player_count)
    )
    carry = jax.vmap(lambda values: build_run(values).start(), axis_size=match_count)(player_values)
    matches = _Matches(player_values, carry)
    first_match = jax.tree.map(lambda array: array[0], matches)
    draw_count = build_run(first_match.player_values).count_draws(first_match.carry)
    round_keys = jax.random.split(jax.random.key(seed), round_count)
    return lax.scan(step_matches, matches, _RoundInputs(jnp.arange(1, round_count + 1), round_keys, source_seats))[1]


def _generate_random_words(
    round_key: PRNGKeyArray, player_count: int, match_count: int, draw_count: int
) -> UInt32[Array, "matches draws words"]:
    """Return a round's random bits. Seeded results depend on this stream, which differs from `runtime.prng`'s."""
    key = jax.random.split(round_key, 1 + player_count)[0]
    return jax.random.bits(key, (match_count, draw_count, DOUBLE.word_count), np.uint32)


def _move_learners(matches: _Matches, populations: Populations, source_seats: list[Int[Array, " seats"]]) -> _Matches:
    """Gather each seat's parameter values and state from the seat that its learner had in the previous round."""

    def gather_seats(sources: Int[Array, " matches"], *player_arrays: Array) -> Array:
        by_match = jnp.stack(player_arrays, 1)
        return by_match.reshape(len(by_match) * len(player_arrays), *by_match.shape[2:])[sources]

    previous: list[tuple[dict[str, Array], State]] = list(zip(matches.player_values, matches.carry.state))
    current = previous.copy()
    for players, sources in zip(populations, source_seats):
        for index, player in enumerate(players):
            gather = functools.partial(gather_seats, sources[index :: len(players)])
            current[player] = jax.tree.map(gather, *(previous[source_player] for source_player in players))
    player_values, state = zip(*current)
    return _Matches(player_values, matches.carry._replace(state=state))


def _collect_choices(
    model: Match,
    learners: Sequence[int],
    schedule: Schedule,
    learner_seats: list[np.ndarray],
    records: dict[str, np.ndarray],
) -> Choices:
    """Convert `records` by seat into trials by subject. `learner_seats` is the inverse of `schedule.seating`."""
    round_count, player_count, match_count = records["actions"].shape
    round_indices = np.arange(round_count)[:, None]
    # For the learners who start as each player: their match, and whose seat they take, of shape (rounds, learners).
    match_indices = {}
    seat_players = {}
    for players, seats in zip(schedule.populations, learner_seats):
        for index, player in enumerate(players):
            match_indices[player], index_in_population = np.divmod(seats[:, index :: len(players)], len(players))
            seat_players[player] = np.array(players)[index_in_population]

    def gather_by_learner(player: int, record: np.ndarray) -> np.ndarray:
        """Return `record` in the matches of the learners who start as `player`, as (players, learners, rounds)."""
        if player not in match_indices:
            return record.transpose(1, 2, 0)
        # Row p orders a match's players so that a learner in the seat of p appears as `player`.
        all_players = np.arange(player_count)
        orders = np.array([np.insert(np.delete(all_players, seat), player, seat) for seat in all_players])
        return np.stack(
            [record[round_indices, sources[seat_players[player]], match_indices[player]].T for sources in orders.T]
        )

    profiles = {player: gather_by_learner(player, records["actions"]) for player in learners}
    payoffs = None
    if "payoffs" in records:
        payoffs = {player: gather_by_learner(player, records["payoffs"])[player] for player in learners}
    data = convert_profiles_to_choices(model.game, profiles, payoffs)
    if not schedule.populations:
        return data
    groups = np.stack([(round_indices * match_count + match_indices[player]).T for player in learners], 1)
    labels = data.labels | {"session": np.repeat(schedule.pool_indices, len(learners))}
    return dataclasses.replace(data, labels=labels, group=groups.ravel().astype(np.int32))
