"""An estimation problem: the rules, the data and the free parameters, validated against each other."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxlearn.core.choices import MISSING, Choices, require_choices
from jaxlearn.core.domains import SIMPLEX
from jaxlearn.core.errors import InputError
from jaxlearn.core.parameters import replace_rule_parameters
from jaxlearn.core.rule import Rule
from jaxlearn.core.types import ParameterValues
from jaxlearn.fitting.likelihood.evaluator import LikelihoodEvaluator, iterate_sequence_batches
from jaxlearn.fitting.likelihood.memory import attach_memory
from jaxlearn.fitting.likelihood.panels import split_into_panels
from jaxlearn.fitting.likelihood.requirements import select_trial_fields, validate_rule
from jaxlearn.fitting.likelihood.trial import Trial
from jaxlearn.fitting.likelihood.underflow import extend_range_if_needed
from jaxlearn.fitting.parameters.coordinates import RoleSpec
from jaxlearn.fitting.parameters.space import ParameterSpace, build_space, list_default_free
from jaxlearn.fitting.parameters.tabular import require_continuous_likelihood
from jaxlearn.models.provenance import describe_rule
from jaxlearn.runtime.fingerprint import compute_fingerprint


class Problem(NamedTuple):
    """`rules` holds each role's rule, and `starts` its initial probabilities if the caller fixed them."""

    rules: dict[int, Rule]
    data: Choices
    space: ParameterSpace
    starts: dict[int, np.ndarray]

    @classmethod
    def from_arguments(
        cls,
        rule: object,
        data: object,
        free: str | Iterable[str] | None = None,
        bounds: Mapping[str, object] | None = None,
        priors: Mapping[str, object] | None = None,
        start: object = None,
    ) -> "Problem":
        """Validate the arguments of `fit` with these names."""
        data = require_choices(data)
        rules = {role: validate_rule(value) for role, value in _expand_roles("rule", rule, data).items()}
        if not data.n_trials:
            raise InputError("data has no choices: every trial was missed.")
        seats = [(setting.role, data.build_observed_seat(index)) for index, setting in enumerate(data.settings)]
        role_actions = {setting.role: setting.actions for setting in data.settings}
        roles = {
            role: RoleSpec(rules[role], actions, [seat for seat_role, seat in seats if seat_role == role])
            for role, actions in role_actions.items()
        }
        role_starts = _expand_roles("start", start, data)
        starts = {
            role: SIMPLEX.validate_value("start", value) for role, value in role_starts.items() if value is not None
        }
        for role, probabilities in starts.items():
            if len(probabilities) != len(role_actions[role]):
                raise InputError(
                    f"start has {len(probabilities)} probabilities for the actions {', '.join(role_actions[role])}."
                )
        space = build_space(roles, list_default_free(rules.values()) if free is None else free, bounds, priors)
        for role, role_rule in rules.items():
            require_continuous_likelihood(role_rule, _list_free_fields(space, role))
        if starts and all("start" in _list_free_fields(space, role) for role in starts):
            raise InputError("start fixes the initial probabilities, but free estimates them. Omit one of the two.")
        return cls(rules, data, space, starts)

    @property
    def first_rule(self) -> Rule:
        """The rule of the lowest role."""
        return self.rules[min(self.rules)]

    def describe_rules(self) -> str:
        """Return the rule with its fixed values, or each role's if they differ."""
        texts = {role: describe_rule(rule, _list_free_fields(self.space, role)) for role, rule in self.rules.items()}
        if len(set(texts.values())) == 1:
            return texts[min(texts)]
        return "; ".join(f"role {role}: {text}" for role, text in texts.items())

    def find_used_parameters(self, sequence_groups: np.ndarray) -> Bool[np.ndarray, "coordinates groups"]:
        """Return whether each group has a choice in a role that uses each coordinate, given each sequence's group."""
        data = self.data
        sequence_roles = np.array([setting.role for setting in data.settings])[data.setting]
        choice_counts = data.count_per_sequence(data.action != MISSING)
        counts = [
            np.bincount(sequence_groups, choice_counts * np.isin(sequence_roles, coordinate.roles))
            for coordinate in self.space.coordinates
        ]
        return np.reshape(counts, (len(self.space), sequence_groups.max() + 1)) > 0

    def build_template(self, role: int) -> Rule:
        """Return the rule to replay, with a placeholder in each free parameter, since code may branch on None."""
        placeholders = self.space.get_role_parameters(role, np.full(len(self.space), 0.5))
        return attach_memory(replace_rule_parameters(self.rules[role], placeholders))

    def build_replay_template(self, role: int) -> Rule:
        """Return `build_template(role)`, in log space if these data could make a probability underflow."""
        return extend_range_if_needed(self.build_template(role), self.data)

    def compute_code_digests(self) -> set[str]:
        """Return the digests of each role's traced user code, which depend on the global state that it reads."""
        seats = {(setting.role, setting.payoffs.shape) for setting in self.data.settings}
        return {compute_fingerprint(self.build_template(role), [shape]).digest for role, shape in seats}

    def select_trials(self) -> Trial:
        """Return the trials, with the fields that any role's rule reads."""
        role_trials = [select_trial_fields(self.build_template(role), self.data) for role in self.rules]
        fields = [next((array for array in arrays if array is not None), None) for arrays in zip(*role_trials)]
        return Trial._make(fields)

    def get_role_parameters(self, role: int, values: Float[np.ndarray, "coordinates points"]) -> dict[str, np.ndarray]:
        """Return the free parameters of `role` and any fixed start, with the points on axis 0."""
        fixed = {"start": np.tile(self.starts[role], (values.shape[1], 1))} if role in self.starts else {}
        return fixed | jax.tree.map(np.asarray, self.space.get_role_parameters(role, values))

    def iterate_evaluators(
        self, values: Float[np.ndarray, "coordinates sequences"], trials: Trial
    ) -> Iterator[tuple[np.ndarray, LikelihoodEvaluator, ParameterValues]]:
        """Yield the indices, the evaluator and the parameters of each batch of sequences."""
        for panel in split_into_panels(self.data):
            template = self.build_replay_template(panel.role)
            for sequences in iterate_sequence_batches(self.data, panel):
                evaluator = LikelihoodEvaluator.from_panel(template, self.data, trials, panel, sequences)
                yield sequences, evaluator, {**self.get_role_parameters(panel.role, values[:, sequences])}


def _list_free_fields(space: ParameterSpace, role: int) -> list[str]:
    return [slot.field for slot in space.get_role_coordinates(role).slots]


def _expand_roles(argument: str, value: object, data: Choices) -> dict[int, object]:
    """Return an entry for each role in `data`, from one value for all or a dict by role."""
    roles = sorted({setting.role for setting in data.settings})
    if not isinstance(value, Mapping):
        return dict.fromkeys(roles, value)
    players = range(len(data.settings[0].shape))
    for role in value:
        if role not in players:
            raise InputError(f"{argument} has the key {role!r}, but its keys must be roles among {list(players)}.")
    return {role: value.get(role) for role in roles}
