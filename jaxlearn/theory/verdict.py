"""Determine the limit of a system of linear learners from the two papers' propositions, and describe it in text."""

import itertools
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlearn.core.display import Displayable
from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.models.linear_rules import has_fixed_payoffs, is_linear
from jaxlearn.models.model import Model, require_model
from jaxlearn.models.population import Population
from jaxlearn.theory.agent_steps import AgentSteps, compute_agent_steps
from jaxlearn.theory.sign_pattern import (
    Fate,
    Outcome,
    SignPattern,
    Stability,
    find_violated_hypothesis,
    has_sign_pattern,
)

LINE_WIDTH = 100
MAX_LISTED_OUTCOMES = 12
MAX_EXPLAINED_SRES = 4
MAX_OUTCOMES = 2**16
BORGERS_SARIN_5 = "Börgers-Sarin 5"
UNSUPPORTED_MODEL_MESSAGE = (
    "The verdict covers Cross learners, and BushMosteller learners with a fixed aspiration, whose payoffs are neither "
    "random nor changing. Beyond 2x2 games it needs no negative stimulus and no trembles. "
    "For other models, use equilibria and simulate."
)
DILEMMA_COROLLARY = (
    "The game is a social dilemma, so the start is forgotten, and the process locks in exactly when mutual "
    "cooperation satisfies both players (the corollary to Proposition 3)."
)
EACH_LIMIT_POSSIBLE = " From a fully mixed start, each has positive probability."
ERGODIC_CONCLUSION = (
    "Nothing absorbs: play fluctuates forever, and tends to one distribution whatever the start (ergodic)."
)


@dataclass(frozen=True, repr=False)
class Verdict(Displayable):
    """The limiting behavior of a system at fixed learning rates. It prints as `text`.

    Attributes:
        fate: `"sre"`: it converges to an SRE. `"trap edge"`: one player locks in and the other fluctuates.
            `"sre or trap edge"`: either. `"ergodic"`: no state absorbs, and the limiting distribution is unique.
            `"open"`: the signs of the stimuli do not determine the limit.
        proposition: `"2"`, `"3(i)"` or `"3(ii)"` of Izquierdo et al., `"Börgers-Sarin 5"` beyond 2x2 games, or `None`
            if none of these applies.
        sres: For each SRE, whether it is asymptotically stable under the ODE, or `None` if an eigenvalue is zero
            or its sign depends on which agents meet. In a population, these are the SREs at which every group plays
            the same outcome.
        trap_edges: Each (player, action) into which the player can lock while the opponent fluctuates.
        absorbing: The pure states that are never left, including the SREs.
        text: The verdict and its justification in prose.
    """

    fate: Fate
    proposition: str | None
    sres: dict[tuple[str, ...], bool | None]
    trap_edges: list[tuple[int, str]]
    absorbing: list[tuple[str, ...]]
    text: str

    def to_dict(self) -> dict[str, Any]:
        """The verdict as built-in types, for JSON."""
        return vars(self) | {"sres": [{"outcome": list(key), "stable": stable} for key, stable in self.sres.items()]}

    def report(self) -> list[str]:
        return [textwrap.fill(line, LINE_WIDTH) for line in self.text.splitlines()]


def verdict(model: Model) -> Verdict:
    """Classify the limit of a system of Cross or Bush-Mosteller learners, from the signs of their stimuli.

    Args:
        model: A `Match` or `Population` of such learners. In a 2x2 game they may tremble and have any aspirations. In
            any other game no stimulus may be negative, as in Cross learning.

    Returns:
        The fate, the proposition that gives it, and the SREs. It prints as prose.

    Example:
        >>> import jaxlearn as jl
        >>> result = verdict(jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(aspiration=2)))
        >>> result.fate, result.proposition, result.sres
        ('sre', '3(i)', {('C', 'C'): False})
    """
    model = require_model(model)
    if has_sign_pattern(model):
        return _classify_pair(SignPattern.from_model(model), model.game)
    if not (has_fixed_payoffs(model.game) and all(map(is_linear, model.rules))):
        raise InputError(UNSUPPORTED_MODEL_MESSAGE)
    if (outcome_count := np.prod(model.game.shape)) > MAX_OUTCOMES:
        raise InputError(f"This game has {outcome_count:,} outcomes; verdict is limited to {MAX_OUTCOMES:,}.")
    agents = compute_agent_steps(model)
    if model.game.shape != (2, 2) and (agents.trembles.any() or any(steps.min() < 0 for steps in agents.steps)):
        raise InputError(UNSUPPORTED_MODEL_MESSAGE)
    return _classify_agents(agents, model.game, isinstance(model, Population))


def _classify_pair(pattern: SignPattern, game: Game) -> Verdict:
    summary = f"{_describe_hypotheses(pattern)} {_describe_fate(pattern, game)}"
    stabilities = {sre: pattern.compute_stability(sre) for sre in pattern.sres}
    return _build_verdict(
        game, pattern.fate, pattern.proposition, summary, stabilities, pattern.absorbing_outcomes, pattern.trap_edges
    )


def _classify_agents(agents: AgentSteps, game: Game, is_population: bool) -> Verdict:
    """The verdict on a population, or on a game that is not 2x2."""
    sres, absorbing = (agents.find_absorbing_outcomes(strict=strict) for strict in (True, False))
    proposition, hypotheses = _select_proposition(agents, game, is_population, has_sre=bool(sres))
    fate: Fate
    if proposition in ("2", "3(i)", BORGERS_SARIN_5):
        fate = "sre"
        conclusion = _describe_lock_in(game, sres, is_population)
    elif proposition == "3(ii)" or (
        agents.trembles.all() and not find_violated_hypothesis(agents.steps, agents.trembles)
    ):
        fate = "ergodic"
        conclusion = ERGODIC_CONCLUSION
    else:
        fate = "open"
        conclusion = f"{_describe_absorbing(game, absorbing, sres)}Use simulate to see where runs go."
    stabilities = {sre: _compute_stability(agents, sre) for sre in sres}
    return _build_verdict(game, fate, proposition, f"{hypotheses} {conclusion}", stabilities, absorbing, [])


def _select_proposition(agents: AgentSteps, game: Game, is_population: bool, has_sre: bool) -> tuple[str | None, str]:
    """The proposition that gives the fate, if one does, and a sentence on its hypotheses."""
    violation = find_violated_hypothesis(agents.steps, agents.trembles)
    if game.shape != (2, 2):
        if violation:
            return None, f"Proposition 5 of Börgers and Sarin does not apply, because {violation}."
        extension = ", whose proof extends to this model" * (is_population or game.n_players != 2)
        return BORGERS_SARIN_5, f"Every step is strictly inside (0, 1) (Proposition 5 of Börgers and Sarin{extension})."
    if not violation and agents.trembles.all():
        return None, "Every agent trembles."
    is_below_maximin = np.concatenate([(steps > 0).all(2 - role).any(1) for role, steps in enumerate(agents.steps)])
    if not violation:
        if agents.trembles.any():
            violation = "only some agents tremble"
        elif is_below_maximin.any() and not is_below_maximin.all():
            violation = "some aspirations are below maximin and others above"
        elif not (has_sre or agents.is_connected):
            violation = "the graph is not connected, and its components can end differently"
    if violation:
        return None, f"Propositions 2 and 3 of Izquierdo et al. do not apply, because {violation}."
    proposition = "2" if is_below_maximin.all() else "3(i)" if has_sre else "3(ii)"
    side = "below" if is_below_maximin.all() else "above"
    source = f"Proposition {proposition} of Izquierdo et al., extended to populations in their section 7"
    return proposition, f"All aspirations are {side} maximin ({source})."


def _describe_lock_in(game: Game, sres: list[Outcome], is_population: bool) -> str:
    listing = _list_outcomes([_format_outcome(game, sre) for sre in sres])
    probabilities = EACH_LIMIT_POSSIBLE * (len(sres) > 1)
    if not is_population:
        return f"With probability 1 the process ends at a pure profile. Each is an SRE: {listing}.{probabilities}"
    return (
        "With probability 1 every agent locks into one action, such that all player can meet are satisfied. "
        f"The SREs at which every group plays the same outcome are: {listing}.{probabilities}"
    )


def _describe_absorbing(game: Game, absorbing: list[Outcome], sres: list[Outcome]) -> str:
    sre_set = set(sres)
    listing = _list_outcomes(
        [_format_outcome(game, outcome) + " (an SRE)" * (outcome in sre_set) for outcome in absorbing]
    )
    return f"These pure states absorb, but need not attract: {listing}. " if absorbing else ""


def _list_outcomes(labels: list[str]) -> str:
    omitted_count = len(labels) - MAX_LISTED_OUTCOMES
    return ", ".join(labels[:MAX_LISTED_OUTCOMES]) + f" and {omitted_count:,} more" * (omitted_count > 0)


def _compute_stability(agents: AgentSteps, sre: Outcome) -> Stability:
    if agents.steps[0].shape[1:] == (2, 2):
        # The Jacobian has no negative entry off its diagonal, so the extreme aspirations bound its largest eigenvalue.
        extremes = [_select_extreme_aspirations(steps) for steps in agents.steps]
        results = [SignPattern(np.stack(pair)).compute_stability(sre) for pair in itertools.product(*extremes)]
        is_unanimous = len({is_stable for is_stable, _ in results}) == 1
        return (
            results[-1] if is_unanimous else Stability(None, "the sign of an eigenvalue depends on which agents meet")
        )
    # With no negative stimulus, the eigenvalues are the gains in step from unilateral deviations.
    gains = [
        np.delete(steps[0][*sre[:role], :, *sre[role + 1 :]], sre[role]).max(initial=-np.inf) - steps[0][sre]
        for role, steps in enumerate(agents.steps)
    ]
    if max(gains) == 0:
        return Stability(None, "it is Nash but not strict, so an eigenvalue is zero")
    return Stability(False, "it is not a Nash equilibrium") if max(gains) > 0 else Stability(True, "it is strict Nash")


def _select_extreme_aspirations(steps: np.ndarray) -> np.ndarray:
    """The two rows of a role's steps with the highest and the lowest aspiration."""
    rows = steps.reshape(len(steps), -1)
    # This angle rises with the aspiration, and is independent of the rate and the scale.
    relative_aspirations = np.arctan2(-rows.min(1), np.ptp(rows, 1))
    return steps[[relative_aspirations.argmax(), relative_aspirations.argmin()]]


def _build_verdict(
    game: Game,
    fate: Fate,
    proposition: str | None,
    summary: str,
    stabilities: dict[Outcome, Stability],
    absorbing: list[Outcome],
    trap_edges: list[tuple[int, int]],
) -> Verdict:
    lines = [summary, *[DILEMMA_COROLLARY] * (proposition in ("3(i)", "3(ii)") and _is_social_dilemma(game))]
    if len(stabilities) > MAX_EXPLAINED_SRES:
        stable_labels = [_format_outcome(game, sre) for sre, (is_stable, _) in stabilities.items() if is_stable]
        lines.append(
            f"Under the ODE, the stable SREs are the strict Nash ones: {_list_outcomes(stable_labels) or 'none'}."
        )
    else:
        for sre, (is_stable, reason) in stabilities.items():
            state = {True: "stable", False: "unstable", None: "on the edge of stability"}[is_stable]
            warning = " Slow learners can take very long to reach it." * (is_stable is False)
            lines.append(f"Under the ODE, the SRE {_format_outcome(game, sre)} is {state}: {reason}.{warning}")
    return Verdict(
        fate,
        proposition,
        {_get_labels(game, sre): is_stable for sre, (is_stable, _) in stabilities.items()},
        [(player, game.actions[player][action]) for player, action in trap_edges],
        [_get_labels(game, outcome) for outcome in absorbing],
        "\n".join(lines),
    )


def _describe_hypotheses(pattern: SignPattern) -> str:
    if pattern.violated_hypothesis:
        return f"Propositions 2 and 3 of Izquierdo et al. do not apply, because {pattern.violated_hypothesis}."
    if any(pattern.trembles):
        return "Both players tremble." if all(pattern.trembles) else "One player trembles, so no outcome absorbs."
    if pattern.proposition is None:
        player = pattern.safe_actions[0][0]
        return (
            f"Player {player}'s aspiration is below maximin and player {1 - player}'s is above, a case that "
            "Propositions 2 and 3 of Izquierdo et al. leave open."
        )
    side = "below" if pattern.safe_actions else "above"
    return f"Both aspirations are {side} maximin (Proposition {pattern.proposition} of Izquierdo et al.)."


def _describe_fate(pattern: SignPattern, game: Game) -> str:
    if pattern.fate == "open":
        absorbing = _describe_absorbing(game, pattern.absorbing_outcomes, pattern.sres)
        return f"{absorbing}The signs alone do not say where runs go: see the long run."
    if pattern.fate == "ergodic":
        return ERGODIC_CONCLUSION
    limits = [f"at the SRE {_format_outcome(game, sre)}" for sre in pattern.sres] + [
        f"on the trap edge where player {player} plays {game.actions[player][action]} "
        f"and player {1 - player} fluctuates forever"
        for player, action in pattern.trap_edges
    ]
    return f"With probability 1 the process ends {' or '.join(limits)}.{EACH_LIMIT_POSSIBLE * (len(limits) > 1)}"


def _is_social_dilemma(game: Game) -> bool:
    """Whether each player faces a prisoner's dilemma, chicken or a stag hunt, with the first action as cooperation."""
    tables = (game.payoffs[0], game.payoffs[1].T)
    # Reward, sucker's payoff, temptation and punishment.
    return all(t > r > p > s or t > r > s > p or r > t > p > s for (r, s), (t, p) in tables)


def _get_labels(game: Game, outcome: Outcome) -> tuple[str, ...]:
    return tuple(actions[index] for actions, index in zip(game.actions, outcome))


def _format_outcome(game: Game, outcome: Outcome) -> str:
    return f"({', '.join(_get_labels(game, outcome))})"
