"""The public `log_likelihood`: validation of its arguments, and float64 evaluation within a float32 trace."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxlearn.core.arrays import get_array_namespace, is_traced
from jaxlearn.core.choices import Choices, require_choices
from jaxlearn.core.domains import Simplex
from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr
from jaxlearn.core.parameters import replace_rule_parameters
from jaxlearn.core.rule import Rule
from jaxlearn.core.types import AnyArray, ParameterValues
from jaxlearn.fitting.likelihood.evaluator import LikelihoodEvaluator
from jaxlearn.fitting.likelihood.memory import attach_memory
from jaxlearn.fitting.likelihood.panels import split_into_panels
from jaxlearn.fitting.likelihood.requirements import select_trial_fields, validate_rule
from jaxlearn.fitting.likelihood.underflow import MIN_LINEAR_LOG_LIKELIHOOD, extend_range_if_needed
from jaxlearn.fitting.parameters.space import list_fittable_parameters
from jaxlearn.rules.extended_range import extend_range
from jaxlearn.runtime.fingerprint import cache_fingerprints

if TYPE_CHECKING:
    import pandas as pd


@cache_fingerprints()
def log_likelihood(
    rule: Rule, data: Choices, values: Mapping[str, ArrayLike] | None = None, *, start: ArrayLike | None = None
) -> Float[AnyArray, " subjects"]:
    """Each subject's log-likelihood, in the order of `data.subjects`. It is exact and never clipped.

    It composes with `jit`, `vmap` and `grad` in the rule's parameters, `values` and `start`, and always computes in
    float64. The result is a NumPy float64 array, or under a transformation an array of the caller's float dtype.

    Args:
        rule: The rule and its parameters.
        data: The result of `read_choices`.
        values: Parameters that override the rule's, each as one value or as one per subject. A pandas index that is
            named `subject`, or that holds the subjects' labels, is aligned with them.
        start: The initial probabilities, as one vector or one per subject; by default uniform.

    Example:
        >>> import pandas as pd, jaxlearn as jl
        >>> data = jl.read_choices(pd.DataFrame({"subject": 1, "round": [1, 2], "action": ["a", "b"], "payoff": 1}))
        >>> np.exp(log_likelihood(jl.rules.Cross(rate=0.5), data))  # 1/2, then 1/4
        array([0.125])
    """
    rule = validate_rule(rule)
    data = require_choices(data)
    if not isinstance(values, Mapping | None):
        raise InputError(f"values must be a dict by parameter, not {truncate_repr(values)}.")
    overrides = dict(values or {})
    if start is not None:
        if "start" in overrides:
            raise InputError("start is given both as an argument and in values. Omit one of the two.")
        overrides["start"] = start
    subject_values = _broadcast_to_subjects(rule, data, overrides)
    # The placeholders remove any tracers from the rule, and set its optional parameters that have an override.
    rule = replace_rule_parameters(rule, {name: np.zeros(array.shape[1:]) for name, array in subject_values.items()})
    is_concrete = not is_traced(subject_values)
    if is_concrete:
        _validate_extreme_subjects(rule, data, subject_values)

    rule = attach_memory(rule)
    trials = select_trial_fields(rule, data)
    replayed_rule = extend_range_if_needed(rule, data)
    subject_count = len(data.subjects)
    totals = get_array_namespace(subject_values).zeros(subject_count)
    for panel in split_into_panels(data):
        subjects = data.subject[panel.sequences]
        parameters = {name: array[subjects] for name, array in subject_values.items()}
        if "start" in parameters and (start_length := parameters["start"].shape[1]) != len(panel.actions):
            raise InputError(f"start has {start_length} probabilities for {len(panel.actions)} actions.")
        evaluator = LikelihoodEvaluator.from_panel(replayed_rule, data, trials, panel)
        if not is_concrete:
            terms = _trace_in_float64(evaluator.compute_log_likelihoods, parameters)
            totals += jax.ops.segment_sum(terms, subjects, subject_count)
            continue
        terms = evaluator.compute_log_likelihoods(parameters)
        may_have_underflowed = replayed_rule is rule and terms.min() < MIN_LINEAR_LOG_LIKELIHOOD
        if may_have_underflowed and (extended_rule := extend_range(rule)) is not rule:
            evaluator = LikelihoodEvaluator.from_panel(extended_rule, data, trials, panel)
            terms = evaluator.compute_log_likelihoods(parameters)
        totals += np.bincount(subjects, terms, subject_count)
    return totals


def _broadcast_to_subjects(rule: Rule, data: Choices, overrides: Mapping[str, ArrayLike]) -> ParameterValues:
    """Return `overrides` and the traced parameters of `rule`, validated, with an entry for each subject on axis 0."""
    parameters = list_fittable_parameters(rule)
    traced_values = {name: value for name, (_, value) in parameters.items() if is_traced(value)}
    aligned_overrides = {name: _align_with_subjects(name, value, data) for name, value in overrides.items()}
    subject_count = len(data.subjects)
    subject_values = {}
    for name, value in (traced_values | aligned_overrides).items():
        if name not in parameters:
            raise make_unknown_name_error("parameter", name, parameters)
        domain = parameters[name].domain
        array = jnp.asarray(value, float) if is_traced(value) else domain.validate_array(name, value)
        batch_rank = array.ndim - isinstance(domain, Simplex)
        if array.shape[:batch_rank] not in ((), (subject_count,)):
            raise InputError(
                f"{name} needs one value, or one for each of {subject_count} subjects, but has shape {array.shape}."
            )
        subject_values[name] = get_array_namespace(array).broadcast_to(
            array, (subject_count, *array.shape[batch_rank:])
        )
    return subject_values


def _align_with_subjects(name: str, value: ArrayLike, data: Choices) -> ArrayLike:
    """Sort a Series or DataFrame that is indexed by subject like `data.subjects`. Return other values unchanged."""
    if not hasattr(value, "reindex"):
        return value
    subjects = data.subjects.tolist()
    index = cast("pd.Series", value).index
    if index.name != "subject" and (len(index) != len(subjects) or set(index) != set(subjects)):
        return value
    if not (index.is_unique and set(subjects) <= set(index)):
        raise InputError(f"{name} is indexed by subject, so it needs exactly one entry for each subject in the data.")
    return value.reindex(subjects)


def _validate_extreme_subjects(rule: Rule, data: Choices, subject_values: ParameterValues) -> None:
    """Call `rule.check` with the values of each subject that has the minimum or the maximum of some parameter."""
    columns = [array.reshape(len(array), -1)[:, 0] for array in subject_values.values()]
    for find_extreme in (np.argmin, np.argmax):
        for subject in {int(find_extreme(column)) for column in columns} or {0}:
            subject_rule = replace_rule_parameters(
                rule, {name: array[subject] for name, array in subject_values.items()}
            )
            for setting in data.settings:
                subject_rule.check(setting.seat)


def _trace_in_float64(function: Callable[[ParameterValues], AnyArray], parameters: ParameterValues) -> AnyArray:
    """Return `function(parameters)` in the caller's float dtype, with it and its derivatives computed in float64.

    Output `i` of `function` must depend only on entry `i` of each parameter.

    The caller's backward pass runs in the caller's precision, in which small probabilities underflow. A custom JVP
    therefore computes the Jacobian in forward mode, and leaves only a multiplication by it to be transposed.
    """
    constants = {name: value for name, value in parameters.items() if not is_traced(value)}
    dtype = jnp.result_type(float)

    def call_in_float64(traced: ParameterValues) -> AnyArray:
        with jax.enable_x64(True):
            promoted = {name: value.astype(np.float64) for name, value in traced.items()}
            return function(constants | promoted).astype(dtype)

    def call_with_value(traced: ParameterValues, name: str, value: AnyArray) -> AnyArray:
        return call_in_float64(traced | {name: value})

    def compute_jvp(primals: tuple[ParameterValues], tangents: tuple[ParameterValues]) -> tuple[AnyArray, AnyArray]:
        (traced,) = primals
        (tangent,) = tangents
        output_tangent = jnp.zeros(len(next(iter(traced.values()))), dtype)
        for name, value in traced.items():
            for component in np.ndindex(value.shape[1:]):
                direction = np.zeros(value.shape, value.dtype)
                direction[:, *component] = 1
                output, derivative = jax.jvp(functools.partial(call_with_value, traced, name), (value,), (direction,))
                output_tangent += derivative * tangent[name][:, *component]
        return output, output_tangent

    differentiable_call = jax.custom_jvp(call_in_float64)
    differentiable_call.defjvp(compute_jvp)
    return differentiable_call({name: value for name, value in parameters.items() if name not in constants})
