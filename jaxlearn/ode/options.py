"""The solver, the step size controller and their limits."""

from typing import NamedTuple

import diffrax

from jaxlearn.core.domains import POSITIVE
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.types import Scalar


class SolverOptions(NamedTuple):
    """The arguments of `solve` with these names. `is_default` is whether the library may change the solver."""

    tolerance: Scalar
    max_steps: Scalar
    solver: diffrax.AbstractSolver
    controller: diffrax.AbstractStepSizeController | None
    step_size: Scalar | None
    is_default: bool

    @property
    def is_implicit(self) -> bool:
        return isinstance(self.solver, diffrax.AbstractImplicitSolver)


def validate_solver_options(
    tolerance: float, max_steps: int, solver: object = None, controller: object = None, step_size: object = None
) -> SolverOptions:
    if not isinstance(solver, diffrax.AbstractSolver | None):
        raise InputError(f"solver must be a diffrax solver such as diffrax.Tsit5(), not {truncate_repr(solver)}.")
    if not isinstance(controller, diffrax.PIDController | diffrax.ConstantStepSize | None):
        raise InputError(
            f"controller must be a diffrax.PIDController or ConstantStepSize, not {truncate_repr(controller)}."
        )
    if solver is not None and solver.term_structure is not diffrax.AbstractTerm:
        raise InputError(f"solver={type(solver).__name__} needs an equation of several terms. The ODE has one term.")
    is_constant = isinstance(controller, diffrax.ConstantStepSize)
    if is_constant and step_size is None:
        raise InputError("controller=ConstantStepSize() needs step_size, in rounds.")
    if not (is_constant or isinstance(solver, diffrax.AbstractAdaptiveSolver | None)):
        raise InputError(
            f"solver={type(solver).__name__} has no error estimate. Pass controller=diffrax.ConstantStepSize() and "
            "step_size."
        )
    return SolverOptions(
        float(tolerance),
        float(max_steps),
        solver or diffrax.Dopri8(),
        controller,
        None if step_size is None else POSITIVE.validate_value("step_size", step_size),
        solver is None and controller is None,
    )
