"""Bush-Mosteller learning."""

from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.domains import POSITIVE, REAL, SIMPLEX, UNIT, Domain
from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.core.rule import Observation, Rule, Seat, State, param
from jaxlearn.core.types import ActionVector, Scalar
from jaxlearn.rules.linear import STEP_TOLERANCE, compute_linear_increment
from jaxlearn.rules.underflow import UNDERFLOW_MARGIN, compute_log_retention, encode_increment, get_encoding_threshold

REDISTRIBUTIONS = ("proportional", "random")


class Habituating[Leaf](NamedTuple):
    """The state of `BushMosteller` if `habituation` is set."""

    probabilities: Leaf
    aspiration: Leaf


class BushMosteller(Rule):
    """Aspiration-based reinforcement learning (Bush and Mosteller 1955).

    A payoff above the aspiration makes the chosen action more probable, and one below it less probable. The state is
    the policy `p`, or with `habituation` the pair `(p, aspiration)`. With `c` the one-hot action, `u` its payoff and
    `p_c` its probability:

        s = (u - aspiration) / scale         the stimulus
        a = rate * |s|                       the step size
        p' = p + a * (c - p)                 if s >= 0
        p' = p + a * p_c * (w - c)           if s < 0

    `w` is a probability vector over the other actions, which `redistribution` selects.

    Sources: R. R. Bush and F. Mosteller (1955), "Stochastic Models for Learning". Izquierdo et al. (2007) use the
    default scale. Börgers and Sarin (1997, section 6) use `aspiration=0, scale=1`.

    Args:
        rate: The learning rate.
        aspiration: The payoff at which the stimulus is 0.
        scale: The denominator of the stimulus; by default the player's maximum `|payoff - aspiration|`.
        redistribution: Which actions gain probability after a negative stimulus. `"proportional"`: all other actions,
            in proportion to their probabilities. `"random"`: one of them, drawn in those proportions. If all other
            actions have probability 0, they are weighted equally.
        habituation: If set, the aspiration starts at `aspiration` and changes by `habituation * (u - aspiration)` each
            round. The stimulus and the default scale use the aspiration from before that change.

    Example:
        >>> BushMosteller(rate=0.0625, aspiration=2)
        BushMosteller(rate=0.0625, aspiration=2.0)
    """

    rate: float = param(UNIT, 0.1)
    aspiration: float = param(REAL, 0.0, payoff_power=1)
    scale: float | None = param(POSITIVE, None, payoff_power=1, free=False)
    redistribution: Literal["proportional", "random"] = eqx.field(static=True, default="proportional")
    habituation: float | None = param(UNIT, None)

    def __check_init__(self) -> None:
        if self.redistribution not in REDISTRIBUTIONS:
            raise make_unknown_name_error("redistribution", self.redistribution, REDISTRIBUTIONS)

    def init(self, seat: Seat) -> State:
        return seat.start if self.habituation is None else Habituating(seat.start, self.aspiration)

    def policy(self, state: State, seat: Seat) -> ActionVector:
        return state if self.habituation is None else state.probabilities

    def stimulus(self, payoff: Scalar, seat: Seat) -> Scalar:
        """`(payoff - aspiration) / scale`, elementwise. It is 0 if every payoff equals the aspiration."""
        return (payoff - self.aspiration) / self._compute_scale(self.aspiration, seat)

    def _compute_scale(self, aspiration: Scalar, seat: Seat) -> Scalar:
        if self.scale is not None:
            return self.scale
        xp = np if isinstance(seat.payoffs, np.ndarray) and not is_traced(aspiration) else jnp
        max_deviation = xp.maximum(seat.highest - aspiration, aspiration - seat.lowest)
        return xp.where(max_deviation > 0, max_deviation, 1)

    def chance(self, state: State, obs: Observation, seat: Seat) -> ActionVector | None:
        if self.redistribution == "proportional" or seat.n_actions <= 2:
            return None
        return jnp.where(obs.chosen > 0, 0, _normalize_unchosen(self.policy(state, seat), obs.chosen, np.True_)[0])

    def compute_step(self, state: State, obs: Observation, seat: Seat) -> tuple[jax.Array, jax.Array]:
        """The pair `(is_satisfied, step)`: whether the stimulus `s` is non-negative, and the step size `rate * |s|`."""
        aspiration = self.aspiration if self.habituation is None else state.aspiration
        if self.habituation is not None and self.scale is None:
            # If all payoffs are equal, s keeps its initial value of ±1: the aspiration reaches them only by rounding.
            aspiration = jnp.where((seat.lowest == seat.highest) & (self.habituation < 1), self.aspiration, aspiration)
        surplus = obs.payoff - aspiration
        step = jnp.abs(surplus) * (self.rate * _compute_reciprocal(self._compute_scale(aspiration, seat)))
        return jnp.greater_equal(surplus, 0), step

    def increment(self, state: State, obs: Observation, seat: Seat) -> State:
        probabilities = self.policy(state, seat)
        is_satisfied, step = self.compute_step(state, obs, seat)
        # Negative stimuli raise an unplayed action exponentially, so after a change of payoffs its recovery time
        # depends on the logarithm of its probability, however small. `rounding.py` keeps such runs out of float32.
        if seat.n_actions > 2 and getattr(seat, "has_payoff_changes", False) and probabilities.dtype == np.float64:
            change = _compute_encoded_increment(probabilities, obs, is_satisfied, step)
        else:
            change = _compute_increment(probabilities, obs, is_satisfied, step)
        if self.habituation is None:
            return change
        return Habituating(change, self.habituation * (obs.payoff - state.aspiration))

    def state_domain(self) -> Domain | Habituating[Domain]:
        return SIMPLEX if self.habituation is None else Habituating(SIMPLEX, REAL)

    def kinks(self, seat: Seat) -> dict[str, np.ndarray]:
        # A stimulus changes sign at each payoff, and the default scale has its minimum at the midrange.
        midrange = [(seat.lowest + seat.highest) / 2] if self.scale is None else []
        return {"aspiration": np.union1d(seat.payoffs, midrange)}

    def check(self, seat: Seat) -> None:
        # With habituation, the aspiration can reach any payoff.
        aspirations = np.array([self.aspiration, *([seat.lowest, seat.highest] if self.habituation else [])])
        max_deviation = float(max(seat.highest - aspirations.min(), aspirations.max() - seat.lowest))
        min_scale = self.rate * max_deviation
        if self.scale is not None and min_scale > self.scale * (1 + STEP_TOLERANCE):
            raise InputError(
                f"BushMosteller needs rate × |payoff − aspiration| / scale of at most 1, but {self.rate:g} × "
                f"{max_deviation:g} / {self.scale:g} is {min_scale / self.scale:g}. Use a scale of at least "
                f"{min_scale:g}, or omit scale."
            )


def _compute_reciprocal(scale: Scalar) -> jax.Array:
    """`1 / scale`, rounded up so that a step size of 1 stays at least 1 and leaves probabilities of exactly 0.

    Multiplying by it is faster than dividing by `scale`.
    """
    reciprocal = jnp.reciprocal(scale)
    return jnp.where(reciprocal * scale < 1, reciprocal * (1 + jnp.finfo(reciprocal.dtype).eps), reciprocal)


def _compute_increment(
    probabilities: ActionVector, obs: Observation, is_satisfied: jax.Array, step: jax.Array
) -> ActionVector:
    """The change in `probabilities`, as a linear step towards a target that depends on the sign of the stimulus."""
    if probabilities.size == 1:
        return jnp.zeros_like(probabilities)
    if probabilities.size == 2:
        return compute_linear_increment(((obs.chosen > 0) == is_satisfied).astype(step.dtype), probabilities, step)

    unchosen_targets, is_near_underflow = _normalize_unchosen(probabilities, obs.chosen, ~is_satisfied)
    if obs.coin is not None:
        chosen_probability = jnp.where(obs.chosen > 0, probabilities, 0).sum()
        unchosen_targets = jnp.where(is_satisfied, 0, probabilities + obs.coin * chosen_probability)
    # Underflow would erase the ratios of the unchosen probabilities, which the next negative stimulus depends on.
    step = jnp.where(is_satisfied & is_near_underflow & (step < 1), 0, step)
    target = jnp.where(obs.chosen > 0, is_satisfied.astype(step.dtype), unchosen_targets)
    return compute_linear_increment(target, probabilities, step)


def _compute_encoded_increment(
    probabilities: ActionVector, obs: Observation, is_satisfied: jax.Array, step: jax.Array
) -> ActionVector:
    """`_compute_increment` for three or more probabilities, of which the smallest are encoded as in `underflow.py`."""
    is_chosen = obs.chosen > 0
    unchosen_total = _sum_unchosen(probabilities, obs.chosen)
    # The total stays far above the encoding threshold, so that encoded probabilities are negligible fractions of it.
    min_total = get_encoding_threshold(probabilities.dtype) * UNDERFLOW_MARGIN
    step = jnp.where(is_satisfied & (unchosen_total > 0) & (unchosen_total < min_total) & (step < 1), 0, step)
    change = _compute_increment(probabilities, obs, is_satisfied, step)

    # Most entries are multiplied by a factor, whose logarithm the encoding needs. The rest gain an additive term.
    released_probability = jnp.minimum(step, 1) * jnp.where(is_chosen, probabilities, 0).sum()
    divisor = jnp.where(unchosen_total > 0, unchosen_total, 1)
    log_growth = jnp.log(divisor + released_probability) - jnp.log(divisor) if obs.coin is None else 0.0
    log_factors = jnp.where(is_chosen == is_satisfied, log_growth, compute_log_retention(step))
    gains_additively = is_satisfied & is_chosen
    if obs.coin is not None:
        gains_additively |= ~is_satisfied & (obs.coin > 0)
    return jnp.where(gains_additively, change, encode_increment(probabilities, change, log_factors))


@jax.custom_jvp
def _normalize_unchosen(
    probabilities: ActionVector, chosen: ActionVector, is_enabled: jax.Array | np.bool_
) -> tuple[ActionVector, jax.Array]:
    """Divide `probabilities` by the total of the unchosen actions.

    Returns:
        The quotients, and whether the total is close to underflow. The quotients are uniform if the total is 0, and 0
        unless `is_enabled`. The entry of the chosen action is unspecified.
    """
    reciprocal = 1 / _sum_unchosen(probabilities, chosen)
    max_float = jnp.finfo(reciprocal.dtype).max
    is_total_zero = reciprocal > max_float
    uniform_share = jnp.where(is_enabled & is_total_zero, 1 / (chosen.size - 1), 0)
    is_near_underflow = ~is_total_zero & (reciprocal > max_float / UNDERFLOW_MARGIN)
    return jnp.where(is_enabled & ~is_total_zero, reciprocal, 0) * probabilities + uniform_share, is_near_underflow


@_normalize_unchosen.defjvp  # type: ignore[arg-type]
def _normalize_unchosen_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[tuple[ActionVector, jax.Array], tuple[ActionVector, np.ndarray]]:
    # The automatic derivative squares the total, and the square underflows long before the total does.
    probabilities, chosen, is_enabled = primals
    shares, is_near_underflow = _normalize_unchosen(*primals)
    total = _sum_unchosen(probabilities, chosen)
    is_differentiable = is_enabled & (total > 0) & (chosen == 0)
    numerator = tangents[0] - jnp.where(is_differentiable, shares, 0) * _sum_unchosen(tangents[0], chosen)
    shares_tangent = jnp.where(is_differentiable, numerator, 0) / jnp.where(total > 0, total, 1)
    return (shares, is_near_underflow), (shares_tangent, np.zeros((), jax.dtypes.float0))


def _sum_unchosen(values: ActionVector, chosen: ActionVector) -> jax.Array:
    return jnp.where(chosen > 0, 0, values).sum()
