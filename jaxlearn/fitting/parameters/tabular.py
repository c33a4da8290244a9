"""How the likelihood of `TabularQ` depends on the parameters that determine its table of values."""

from collections.abc import Collection

from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import Rule
from jaxlearn.models.linear_rules import unwrap_tremble
from jaxlearn.rules.tabular_q import TabularQ

TABLE_PARAMETERS = ("rate", "discount", "initial")


def has_maximum_kinks(rule: Rule, field: str) -> bool:
    """Whether the likelihood has a small kink in `field` wherever the maximum in a Q-learning target changes action."""
    learner = unwrap_tremble(rule).rule
    return isinstance(learner, TabularQ) and learner.target == "q-learning" and field in TABLE_PARAMETERS


def require_continuous_likelihood(rule: Rule, free_fields: Collection[str]) -> None:
    """Refuse to estimate the table's parameters under greedy choice, where their gradient is 0 almost everywhere."""
    learner = unwrap_tremble(rule).rule
    is_greedy = type(learner) is TabularQ and learner.beta is None and "beta" not in free_fields
    if is_greedy and (names := [name for name in TABLE_PARAMETERS if name in free_fields]):
        raise InputError(
            f"Without beta, TabularQ chooses greedily, so its likelihood is a step function of {' and '.join(names)}, "
            "which fit cannot maximize. Set beta for softmax choice, or estimate only exploration and decay. "
            "log_likelihood evaluates any values."
        )
