"""The default optimizer: the BHHH method with secant corrections and a trust region, as an optax transformation.

Each step costs one evaluation and needs no line search, so all problems of a batch advance in lockstep. The last axis
of every array indexes the problems. Arrays may be NumPy arrays or JAX tracers.
"""

import itertools
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from jaxtyping import Bool, Float

from jaxlearn.core.arrays import get_array_namespace
from jaxlearn.core.types import AnyArray

if TYPE_CHECKING:
    import optax

type Scalars = Float[AnyArray, " problems"]
type Vectors = Float[AnyArray, "parameters problems"]
type Matrices = Float[AnyArray, "parameters parameters problems"]

MAX_SECANT_PAIRS = 3
INITIAL_RADIUS = 2.0
MAX_RADIUS = 16.0
RADIUS_EXPANSION_THRESHOLD = 0.6
RADIUS_CONTRACTION_THRESHOLD = 0.1
CURVATURE_TOLERANCE = 0.4
"""The secant corrections are off while the outer product predicts the last step's curvature to this relative error."""
ACTIVE_BOUND_TOLERANCE = 1e-12
TINY = 1e-200
"""Added to denominators that may be 0."""


class ScoringState(NamedTuple):
    """The state of `scoring`.

    Attributes:
        best_params: The point with the lowest loss so far. `loss`, `gradient` and `outer_product` are evaluated there.
        param_differences: The `s` of each recent secant pair, oldest first. A rejected step is stored as 0.
        gradient_differences: The `y` of each.
        radius: The trust-region radius.
        predicted_decrease: The decrease of the loss that the quadratic model predicts for the proposed step.
        use_secants: Whether the proposed step uses the secant corrections.
    """

    best_params: Vectors
    loss: Scalars
    gradient: Vectors
    outer_product: Matrices
    param_differences: Float[AnyArray, "pairs parameters problems"]
    gradient_differences: Float[AnyArray, "pairs parameters problems"]
    radius: Scalars
    predicted_decrease: Scalars
    use_secants: Bool[AnyArray, " problems"]


def scoring() -> "optax.GradientTransformationExtraArgs":
    """Minimize a negative log-likelihood within a box, by the method of Berndt, Hall, Hall and Hausman (BHHH).

    The score of trial t is `u_t = grad log p_t`. The loss has the gradient `g = -sum_t u_t`, and BHHH approximates its
    Hessian with the outer product of the scores:

        B = sum_t u_t u_t^T

    If `B` mispredicts the curvature along the last step, it gets a BFGS update for each recent secant pair `(s, y)` of
    differences in the parameters and the gradient, with Powell's damping of `y`:

        B <- B + y y^T / (s^T y) - (B s) (B s)^T / (s^T B s)

    The step `d` from the best point so far has Levenberg-Marquardt damping, which ensures `|d| <= radius`:

        (B + |g| / radius * I) d = -g

    Coordinates that reach a bound are fixed there. The radius adapts to the ratio of the actual decrease of the loss to
    the predicted one, `-(g^T d + d^T B d / 2)`. If a step does not decrease the loss, the next update reverts it.

    `update` takes the keyword arguments `value` (the loss), `outer` (`B`), and `lower` and `upper` (the box).

    References:
        Berndt, Hall, Hall and Hausman (1974), "Estimation and inference in nonlinear structural models", Annals of
        Economic and Social Measurement 3(4).
    """
    import optax

    return optax.GradientTransformationExtraArgs(_init_state, _update_state)


def _init_state(params: Vectors) -> ScoringState:
    xp = get_array_namespace(params)
    zero = xp.zeros_like(params[0])
    zero_vector = xp.zeros_like(params)
    zero_differences = xp.stack([zero_vector] * min(MAX_SECANT_PAIRS, len(params)))
    return ScoringState(
        best_params=params,
        loss=zero + xp.inf,
        gradient=zero_vector,
        outer_product=xp.stack([zero_vector] * len(params)),
        param_differences=zero_differences,
        gradient_differences=zero_differences,
        radius=zero + INITIAL_RADIUS,
        predicted_decrease=zero + xp.inf,
        use_secants=zero > 0,
    )


def _update_state(
    gradient: Vectors,
    state: ScoringState,
    params: Vectors,
    *,
    value: Scalars,
    outer: Matrices,
    lower: Vectors,
    upper: Vectors,
    **unused_extra_args: object,
) -> tuple[Vectors, ScoringState]:
    """Accept or reject the step that led to `params`, and return the update from `params` to the next trial point."""
    xp = get_array_namespace((gradient, params))
    is_finite = xp.isfinite(value) & xp.isfinite(gradient.sum(0)) & xp.isfinite(outer.sum((0, 1)))
    is_accepted = is_finite & (value < state.loss)
    last_step = params - state.best_params
    gradient_difference = gradient - state.gradient

    decrease_ratio = xp.where(is_accepted, state.loss - value, 0) / (state.predicted_decrease + TINY)
    expanded_radius = xp.minimum(3 * state.radius, MAX_RADIUS)
    contracted_radius = xp.sqrt((last_step * last_step).sum(0)) * xp.where(is_accepted, 1, 0.35)
    radius = xp.where(decrease_ratio > RADIUS_EXPANSION_THRESHOLD, expanded_radius, state.radius)
    should_contract = xp.isfinite(state.loss) & (decrease_ratio < RADIUS_CONTRACTION_THRESHOLD)

    # Secant pairs are inaccurate in a narrow curved valley, so they are used only where the outer product is worse.
    model_curvature = (last_step * _apply_matrix(xp, state.outer_product, last_step)).sum(0)
    observed_curvature = (last_step * gradient_difference).sum(0)
    is_model_accurate = xp.abs(observed_curvature - model_curvature) < CURVATURE_TOLERANCE * model_curvature

    # A rejected step adds no pair: it may end where a choice has probability near 0, and the gradient diverges.
    def append_difference(history: AnyArray, difference: Vectors) -> AnyArray:
        return xp.concatenate([history[1:], xp.where(is_accepted[None], difference, 0)[None]])

    state = state._replace(
        best_params=xp.where(is_accepted[None], params, state.best_params),
        loss=xp.where(is_accepted, value, state.loss),
        gradient=xp.where(is_accepted[None], gradient, state.gradient),
        outer_product=xp.where(is_accepted[None, None], outer, state.outer_product),
        param_differences=append_difference(state.param_differences, last_step),
        gradient_differences=append_difference(state.gradient_differences, gradient_difference),
        radius=xp.where(should_contract, contracted_radius, radius),
        use_secants=~is_model_accurate,
    )
    hessian = _approximate_hessian(xp, state)
    step = _solve_bounded_step(xp, state, hessian, lower - state.best_params, upper - state.best_params)
    predicted_decrease = xp.abs((step * (state.gradient + _apply_matrix(xp, hessian, step) / 2)).sum(0))
    return state.best_params + step - params, state._replace(predicted_decrease=predicted_decrease)


def _approximate_hessian(xp: ModuleType, state: ScoringState) -> Matrices:
    """Return the outer product of the scores, after a damped BFGS update for each secant pair where `use_secants`."""
    hessian = state.outer_product
    for s, y in zip(state.param_differences, state.gradient_differences):
        hessian_s = _apply_matrix(xp, hessian, s)
        model_curvature = (s * hessian_s).sum(0)
        observed_curvature = (s * y).sum(0)
        # Powell's damping keeps the matrix positive definite where the loss has negative curvature.
        damping = 0.9 * model_curvature / (xp.abs(model_curvature - observed_curvature) + TINY)
        weight = xp.where(observed_curvature < 0.1 * model_curvature, damping, 1)[None]
        y = weight * y + (1 - weight) * hessian_s
        is_used = ((model_curvature > TINY) & state.use_secants)[None]
        added = xp.where(is_used, y / xp.sqrt(xp.abs((s * y).sum(0)) + TINY)[None], 0)
        removed = xp.where(is_used, hessian_s / xp.sqrt(xp.abs(model_curvature) + TINY)[None], 0)
        hessian = hessian + added[None] * added[:, None] - removed[None] * removed[:, None]
    return hessian


def _solve_bounded_step(
    xp: ModuleType, state: ScoringState, hessian: Matrices, min_step: Vectors, max_step: Vectors
) -> Vectors:
    """Return the damped Newton step between `min_step` and `max_step`, by two passes of an active-set method."""
    gradient = state.gradient
    is_active = (min_step > -ACTIVE_BOUND_TOLERANCE) & (gradient > 0)
    is_active = is_active | ((max_step < ACTIVE_BOUND_TOLERANCE) & (gradient < 0))
    damping = xp.sqrt((xp.where(is_active, 0, gradient) ** 2).sum(0)) / (state.radius + TINY) + TINY
    identity = xp.eye(len(gradient))[..., None]
    damped_hessian = hessian * (1 + 1e-12 * identity) + damping[None, None] * identity
    step = xp.zeros_like(gradient)
    for _ in range(2):
        # An active coordinate keeps its step: its equation becomes an identity, and its column moves to the right side.
        active_step = xp.where(is_active, step, 0)
        matrix = xp.where(is_active[None] | is_active[:, None], identity, damped_hessian)
        right_side = xp.where(is_active, active_step, -gradient - _apply_matrix(xp, damped_hessian, active_step))
        unconstrained_step = _solve_symmetric(xp, matrix, right_side)
        step = xp.clip(unconstrained_step, min_step, max_step)
        is_active = is_active | (step != unconstrained_step)
    return xp.where(xp.isfinite(step), step, 0)


def _apply_matrix(xp: ModuleType, matrices: Matrices, vectors: Vectors) -> Vectors:
    return xp.einsum("ijp,jp->ip", matrices, vectors)


def _solve_symmetric(xp: ModuleType, matrices: Matrices, right_side: Vectors) -> Vectors:
    """Solve by Gaussian elimination, vectorized over problems: for a few unknowns it is faster than LAPACK."""
    size = len(right_side)
    rows = [list(row) for row in matrices]
    solution = list(right_side)
    for i, j in itertools.combinations(range(size), 2):
        factor = rows[i][j] / rows[i][i]
        rows[j][j:] = [entry - factor * pivot_entry for entry, pivot_entry in zip(rows[j][j:], rows[i][j:])]
        solution[j] = solution[j] - factor * solution[i]
    for i in reversed(range(size)):
        solution[i] = (solution[i] - sum(rows[i][j] * solution[j] for j in range(i + 1, size))) / rows[i][i]
    return xp.stack(solution)
