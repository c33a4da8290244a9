"""Classify a 2x2 match of linear learners by the signs of its stimuli (Izquierdo et al. 2007, section 6).

An outcome *satisfies* a player if its stimulus is positive. An SRE (self-reinforcing equilibrium) satisfies both.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlearn.models.linear_rules import compute_signed_steps, is_fixed_payoff_match, is_linear, unwrap_tremble
from jaxlearn.models.model import Model

Outcome = tuple[int, ...]
Fate = Literal["sre", "trap edge", "sre or trap edge", "ergodic", "open"]


class Stability(NamedTuple):
    """Whether an SRE is asymptotically stable under the ODE, or `None` if undecided, and the reason as a clause."""

    is_stable: bool | None
    reason: str


def has_sign_pattern(model: Model) -> bool:
    """Whether `model` is a 2x2 `Match` of linear learners with fixed payoffs."""
    return is_fixed_payoff_match(model) and model.game.shape == (2, 2) and all(map(is_linear, model.rules))


@dataclass(frozen=True, eq=False)
class SignPattern:
    """Each player's signed step after each outcome, and each player's probability of a tremble."""

    steps: Float[np.ndarray, "player row column"]
    trembles: tuple[float, ...] = (0.0, 0.0)

    @classmethod
    def from_model(cls, model: Model) -> "SignPattern":
        """The pattern of a model for which `has_sign_pattern` holds."""
        steps = np.stack([compute_signed_steps(model, player) for player in (0, 1)])
        return cls(steps, tuple(unwrap_tremble(rule).tremble_probability for rule in model.rules))

    @property
    def absorbing_outcomes(self) -> list[Outcome]:
        """The pure states that are never left: the SREs, and those with a zero stimulus. Under trembles, none."""
        if any(self.trembles):
            return []
        return [outcome for outcome in np.ndindex(2, 2) if self.steps.min(0)[outcome] >= 0]

    @property
    def sres(self) -> list[Outcome]:
        return [outcome for outcome in self.absorbing_outcomes if self.steps.min(0)[outcome] > 0]

    @property
    def safe_actions(self) -> list[tuple[int, int]]:
        """Each (player, action) that satisfies against both replies. One exists if the aspiration is below maximin."""
        return [
            (player, action)
            for player, action in np.ndindex(2, 2)
            if (self.steps[player].take(action, axis=player) > 0).all()
        ]

    @property
    def trap_edges(self) -> list[tuple[int, int]]:
        """Each (player, action) into which the player can lock while the opponent fluctuates forever."""
        return [
            (player, action)
            for player, action in self.safe_actions
            if not self.trembles[player]
            and (self.trembles[1 - player] or (self.steps[1 - player].take(action, axis=player) < 0).all())
        ]

    @property
    def violated_hypothesis(self) -> str | None:
        return find_violated_hypothesis(list(self.steps[:, None]), np.array(self.trembles))

    @property
    def fate(self) -> Fate:
        if self.violated_hypothesis:
            return "open"
        if self.sres:
            return "sre or trap edge" if self.trap_edges else "sre"
        return "trap edge" if self.trap_edges else "ergodic"

    @property
    def proposition(self) -> str | None:
        """The proposition of Izquierdo et al. that gives `fate`, if any."""
        players_below_maximin = {player for player, _ in self.safe_actions}
        if self.violated_hypothesis or any(self.trembles) or len(players_below_maximin) == 1:
            return None
        return "2" if players_below_maximin else "3(i)" if self.sres else "3(ii)"

    def compute_stability(self, sre: Outcome) -> Stability:
        """Apply Proposition 4, or else the sign of the Jacobian's determinant.

        Let `a_i` be player i's step at the SRE, `d_i` its step if it deviates, and `o_i` its step if its opponent
        deviates. In the probabilities of deviating, the drift's Jacobian is

            [[max(d_0, 0) - a_0,  max(-o_0, 0)     ],
             [max(-o_1, 0),       max(d_1, 0) - a_1]]
        """
        row, column = sre
        sre_steps = self.steps[:, row, column]
        deviation_steps = np.array([self.steps[0, 1 - row, column], self.steps[1, row, 1 - column]])
        opponent_deviation_steps = np.array([self.steps[0, row, 1 - column], self.steps[1, 1 - row, column]])
        max_gain = (deviation_steps - sre_steps).max()
        if max_gain > 0:
            return Stability(False, "it is not a Nash equilibrium (Proposition 4(i))")
        off_diagonal_product = np.maximum(-opponent_deviation_steps, 0).prod()
        if max_gain < 0 and not off_diagonal_product:
            reason = "it is strict Nash, and some deviation leaves the other player satisfied (Proposition 4(ii))"
            return Stability(True, reason)
        diagonal_product = (sre_steps - np.maximum(deviation_steps, 0)).prod()
        if np.isclose(diagonal_product, off_diagonal_product, rtol=1e-12, atol=0):
            return Stability(None, "Proposition 4 does not apply, and an eigenvalue is zero")
        is_stable = bool(diagonal_product > off_diagonal_product)
        sign = "positive" if is_stable else "negative"
        return Stability(is_stable, f"its Jacobian's determinant is {sign} (Proposition 4 leaves this case open)")


def find_violated_hypothesis(steps: list[np.ndarray], trembles: np.ndarray) -> str | None:
    """The reason why the signs do not determine the limit, as a clause, or `None`. Arguments as in `AgentSteps`."""
    if not all(role_steps.reshape(len(role_steps), -1).any(1).all() for role_steps in steps):
        return "a player never learns"
    if (trembles == 1).any():
        return "a player always trembles"
    if trembles.all():
        return None
    if not all(role_steps.all() for role_steps in steps):
        return "a payoff equals its player's aspiration (0 in Cross learning), which gives a stimulus of zero"
    has_full_step = any(np.abs(role_steps).max() >= 1 for role_steps in steps)
    return "a single round can move a player all the way" if has_full_step else None
