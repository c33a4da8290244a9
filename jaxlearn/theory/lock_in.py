"""The probability that an SRE's outcome is played in every round (Izquierdo et al. 2007, appendix).

If a player deviates from the outcome with probability `g`, and its step there is `a`, it never deviates with
probability `P = Π_{t >= 0} (1 - g (1 - a)^t)`. The product `P_k` of the first `k` factors bounds it:

    P_k (1 - g (1 - a)^k / a) <= P <= P_k
"""

import math
from typing import NamedTuple

import numpy as np

from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.markov.repetition import compute_log_repeat_probability
from jaxlearn.models.linear_rules import compute_signed_steps, unwrap_tremble
from jaxlearn.models.model import Model, require_model

DEFAULT_TERMS = 4096
MAX_TERMS = 10**7
MAX_SRES = 4096


class LockIn(NamedTuple):
    """The `probability`, its `log_probability`, which does not underflow, and its `lower` and `upper` bounds."""

    probability: float
    log_probability: float
    lower: float
    upper: float


class LockIns(Displayable, dict[tuple[str, ...], LockIn]):
    """Each SRE's `LockIn`, by action labels. It prints as a table."""

    def report(self) -> list[str | Table]:
        if not self:
            return ["There is no SRE."]
        rows = ([f"({', '.join(sre)})", lock_in.probability, lock_in.log_probability] for sre, lock_in in self.items())
        title = "The probability of playing an SRE's outcome forever, from the first round:"
        return [title, Table(["outcome", "probability", "natural log"], rows)]


def lock_in_probability(model: Model, *, terms: int = DEFAULT_TERMS) -> LockIns:
    """For each SRE, the probability that its outcome is played in every round from the model's start.

    This is a lower bound on the probability of converging to the SRE. It needs Cross or Bush-Mosteller learners.

    Args:
        model: A `Match` with any number of players and actions.
        terms: The number of factors of the infinite product in the bounds. The probability does not depend on it.

    Returns:
        A dictionary from each SRE's actions to its `LockIn`, which prints as a table.

    Example:
        >>> import jaxlearn as jl
        >>> model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(rate=0.5, aspiration=2))
        >>> round(lock_in_probability(model)["C", "C"].probability, 9)
        0.008324767
    """
    model = require_model(model)
    terms = validate_integer("terms", terms, 0, MAX_TERMS)
    steps = np.stack([compute_signed_steps(model, player) for player in range(model.game.n_players)])
    results = LockIns()
    if any(unwrap_tremble(rule).tremble_probability for rule in model.rules):
        return results
    sres = np.argwhere((steps > 0).all(0))
    if len(sres) > MAX_SRES:
        raise InputError(f"This model has {len(sres):,} SREs; lock_in_probability is limited to {MAX_SRES:,}.")
    for outcome in sres:
        factors = [
            _compute_player_lock_in(np.asarray(start), action, step, terms)
            for start, action, step in zip(model.start, outcome, steps[:, *outcome])
        ]
        log_probability = sum(factor.log_probability for factor in factors)
        labels = tuple(actions[index] for actions, index in zip(model.game.actions, outcome))
        results[labels] = LockIn(
            math.exp(log_probability),
            log_probability,
            lower=math.prod(factor.lower for factor in factors),
            upper=math.prod(factor.upper for factor in factors),
        )
    return results


def _compute_player_lock_in(start: np.ndarray, action: int, step: float, term_count: int) -> LockIn:
    """One player's `P`. The lower bound is clipped at 0, because two negative bounds would have a positive product."""
    if not start[action]:
        return LockIn(0.0, -math.inf, 0.0, 0.0)
    gap = np.delete(start, action).sum()
    gaps = gap * (1 - min(step, 1)) ** np.arange(term_count + 1)
    upper = float(np.prod((start[action] + (gap - gaps))[:term_count]))
    lower = upper * float(max(1 - gaps[-1] / min(step, 1), 0))
    log_probability = float(compute_log_repeat_probability(start[action], gap, step))
    return LockIn(math.exp(log_probability), log_probability, lower, upper)
