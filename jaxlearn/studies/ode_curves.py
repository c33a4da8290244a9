"""The block averages of choice frequencies that a model's ODE predicts, and their Jacobian by the parameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.fitting.parameters.coordinates import assemble_parameters
from jaxlearn.fitting.parameters.space import ParameterSpace, Slot
from jaxlearn.models import parameter_names
from jaxlearn.models.model import Model
from jaxlearn.ode.system import OdeSystem, build_system
from jaxlearn.runtime.function_batching import BatchedFunction
from jaxlearn.studies.observed_curves import ObservedCurves, Series

TOLERANCE = 1e-9
MAX_SOLVER_STEPS = 2**12
MAX_NODES_PER_BLOCK = 16
MAX_LANE_COUNT = 8
"""Adaptive solves that run in lockstep all take as many steps as the slowest, so few are vectorized together."""


class _LearnerParameters(NamedTuple):
    """A player's free parameters: their indices in the vector of values, and the fields that they set."""

    player: int
    parameter_indices: tuple[int, ...]
    slots: tuple[Slot, ...]


class CurvePredictor:
    """The ODE of `model` as a function of the free parameters in `space`, averaged like `observed`.

    Round `n` is the time interval from `n - 1.5` to `n - 0.5`, and a block is averaged by the midpoint rule. So in a
    block of at most `MAX_NODES_PER_BLOCK` rounds, the nodes are the times at which its rounds are played.
    """

    def __init__(
        self, model: Model, learners: tuple[int, ...], space: ParameterSpace, observed: ObservedCurves
    ) -> None:
        block_nodes = [
            np.linspace(first - 1.5, last - 0.5, 2 * int(min(last - first + 1, MAX_NODES_PER_BLOCK)) + 1)[1::2]
            for first, last in observed.blocks
        ]
        times, self._time_indices = np.unique(np.concatenate(block_nodes), return_inverse=True)
        self._node_counts = np.array([len(nodes) for nodes in block_nodes])

        learner_parameters = []
        free_names = []
        for player in learners:
            parameter_indices, slots = space.get_role_coordinates(player)
            learner_parameters.append(_LearnerParameters(player, tuple(parameter_indices), slots))
            free_names += [f"{player}.{name}" for name in space.get_role_parameters(player, np.zeros(len(space)))]
        template = parameter_names.fill_optional_parameters(model, free_names)
        constants = build_system(template), template, tuple(learner_parameters), observed.series, times
        self._solve = BatchedFunction(
            _compute_jacobian_and_curves, constants, np.zeros((1, len(space))), max_lane_count=MAX_LANE_COUNT
        )

    def __call__(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For `values` of shape (parameters, points), return curves of shape (points, blocks, series), and Jacobians.

        The Jacobians have a further axis of parameters. A curve is NaN if the solver failed.
        """
        jacobians, curves = self._solve(values.T)
        return self._average_blocks(curves), self._average_blocks(jacobians)

    def _average_blocks(self, array: np.ndarray) -> np.ndarray:
        """Reduce axis 1 of `array` from times to blocks."""
        block_offsets = self._node_counts.cumsum() - self._node_counts
        totals = np.add.reduceat(np.ascontiguousarray(array)[:, self._time_indices], block_offsets, 1)
        return (totals.swapaxes(1, -1) / self._node_counts).swapaxes(1, -1)


def _compute_jacobian_and_curves(
    system: OdeSystem,
    template: Model,
    learner_parameters: tuple[_LearnerParameters, ...],
    all_series: tuple[Series, ...],
    times: Float[Array, " times"],
    values: Float[Array, " parameters"],
) -> tuple[Float[Array, "times series parameters"], Float[Array, "times series"]]:
    # Importing diffrax takes a noticeable time.
    from jaxlearn.ode.options import validate_solver_options
    from jaxlearn.ode.sensitivity import solve_traced

    options = validate_solver_options(TOLERANCE, MAX_SOLVER_STEPS)

    def compute_curves(values: Float[Array, " parameters"]) -> tuple[Array, Array]:
        values_by_name = {
            f"{player}.{name}": value
            for player, parameter_indices, slots in learner_parameters
            for name, value in assemble_parameters(slots, [values[index] for index in parameter_indices]).items()
        }
        model = parameter_names.assign_parameters(template, values_by_name)
        records = solve_traced(system, model, {}, times, options, varying_names=list(values_by_name))
        policies = system.unpack_records(records[0])["policy"]
        columns = [
            sum(policies[player][:, action] for player in players) / len(players) for players, action in all_series
        ]
        curves = jnp.stack(columns, 1)
        return curves, curves  # The auxiliary output returns the primal from the same solve.

    return jax.jacfwd(compute_curves, has_aux=True)(values)
