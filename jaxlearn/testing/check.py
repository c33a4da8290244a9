"""Run every check on a rule, and report the results."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

import jax

from jaxlearn.core.display import Displayable
from jaxlearn.core.errors import InputError, validate_names
from jaxlearn.core.game import Game
from jaxlearn.core.rule import Rule
from jaxlearn.games import chicken
from jaxlearn.models.validation.arguments import validate_environment, validate_rules
from jaxlearn.testing.agreement import check_permutation_equivariance, check_simulator_agreement
from jaxlearn.testing.cases import GameFixture, build_fixtures, generate_cases
from jaxlearn.testing.gpu_support import describe_gpu_fallback
from jaxlearn.testing.invariants import check_invariants
from jaxlearn.testing.reference_loop import ReferenceLoop
from jaxlearn.testing.tracing import check_kinks, trace_methods
from jaxlearn.testing.violations import ViolationCollector

ROUND_COUNT = 150
MAX_STATE_COUNT = 256
"""Every round of every case is recorded, so larger tables would take too much memory."""
LINE_WIDTH = 110
OPTIONAL_CHECKS = {
    "edges": "It holds at the edges of its parameters' domains.",
    "gradients": "Its gradients are finite.",
    "labels": "It does not depend on the order of the actions.",
}
"""The report's line for each check that `skip` can name."""


@dataclass(frozen=True, repr=False)
class RuleReport(Displayable):
    """The result of `check_rule` for a rule with no violations.

    Attributes:
        rule: The name of the rule's class.
        passed: A sentence for each check that passed.
        notes: Remarks for the rule's author, such as an operation that is slow.
    """

    rule: str
    passed: tuple[str, ...]
    notes: tuple[str, ...]

    def report(self) -> list[str]:
        lines = [f"- {line}" for line in self.passed] + [f"Note: {note}" for note in self.notes]
        return [f"{self.rule} keeps the contract.", *map(_wrap_text, lines)]


def check_rule(rule: Rule, games: Game | Iterable[Game] | None = None, *, skip: str | Iterable[str] = ()) -> RuleReport:
    """Test that `rule` satisfies the contract on which simulation, analysis and fitting rely.

    Args:
        rule: The rule. An optional parameter is tested only if it is set.
        games: The games to test it in, as each of their players. By default 2×2, 3×2 and three-player games, with
            payoffs in [0, 1], of both signs, and all equal. A seat that the rule's own `check` rejects is skipped.
        skip: The checks that the rule is not meant to pass: any of `"edges"`, `"gradients"` and `"labels"`.

    Returns:
        A printable report of the checks that passed.

    Raises:
        InputError: If the rule violates the contract. The message lists each kind of violation, with a failing case.
    """
    rule = validate_rules(chicken(), [rule, rule])[0]  # Validates `rule` as a model would.
    skipped_checks = validate_names("skip", skip, OPTIONAL_CHECKS)
    if rule.depends_on_action_order():
        skipped_checks = [*skipped_checks, "labels"]
    validate_environment(chicken(), [rule])
    rule_name = type(rule).__name__
    violations = ViolationCollector()
    fixtures, rejections = _filter_fixtures(rule, build_fixtures(games), violations)
    if not fixtures:
        raise InputError(f"{rule_name} rejects every game, so pass games that it accepts. {rejections[0]}")

    notes: list[str] = []
    run_count = 0
    if oversized := [
        fixture for fixture in fixtures if fixture.build_seat(rule).observed_state_count > MAX_STATE_COUNT
    ]:
        fixtures = [fixture for fixture in fixtures if all(fixture is not other for other in oversized)]
        notes.append(f"Seats with over {MAX_STATE_COUNT:,} observed states, such as {oversized[0].name}, are untested.")
        if not fixtures:
            raise InputError(f"{notes[0]} Pass smaller games, or check {rule_name} with a shorter memory.")
    is_simulator_compared = True
    # Fixtures of one shape share a trace and a compilation.
    shapes = dict.fromkeys(fixture.payoffs.shape for fixture in fixtures)
    for shape in shapes:
        group = [fixture for fixture in fixtures if fixture.payoffs.shape == shape]
        check_kinks(rule, group[0], violations)
        if (signature := trace_methods(rule, group[0], violations)) is None:
            continue
        notes += signature.notes
        is_simulator_compared &= not signature.has_distribution_coin
        cases = [case for fixture in group for case in generate_cases(rule, fixture, "edges" not in skipped_checks)]
        run_count += len(cases)
        with jax.enable_x64(True), violations.catch_exceptions("vmap", "It cannot be compiled and batched"):
            loop = ReferenceLoop(rule, signature, cases, violations, check_gradients="gradients" not in skipped_checks)
            history = loop.sample_runs(cases, ROUND_COUNT)
            is_valid = check_invariants(rule, cases, history, violations)
            if "labels" not in skipped_checks:
                check_permutation_equivariance(loop, cases, history, is_valid, violations)
            # The simulator takes longer to compile than all other checks together, so it runs for only one case.
            if is_valid[0] and shape == max(shapes):
                check_simulator_agreement(loop, cases[0], violations)
                if not violations.messages and (note := describe_gpu_fallback(group[0].build_match(rule))):
                    notes.append(note)

    if violations.messages:
        raise _make_violation_error(rule_name, list(violations.messages.values()))
    if rejections:
        notes.append(f"Its check rejected {len(rejections)} of the seats. {rejections[0]}")
    passed = (
        "Its methods are pure, return the right shapes, and work under jit and vmap.",
        f"Its policy and state stay valid in {run_count:,} runs of {ROUND_COUNT} rounds, from mixed and pure starts.",
        *(text for check, text in OPTIONAL_CHECKS.items() if check not in skipped_checks),
        "The simulator agrees with a plain loop over its methods."
        if is_simulator_compared
        else "The simulator runs it.",
    )
    return RuleReport(rule_name, passed, tuple(dict.fromkeys(notes)))


def _filter_fixtures(
    rule: Rule, fixtures: list[GameFixture], violations: ViolationCollector
) -> tuple[list[GameFixture], list[str]]:
    """The fixtures that `rule.check` accepts, and its error message for each fixture that it rejects."""
    accepted_fixtures = []
    rejections = []
    for fixture in fixtures:
        message = None
        with violations.catch_exceptions("check", "check may raise only ValueError, but fails"):
            message = fixture.get_validation_error(rule)
        if message is None:
            accepted_fixtures.append(fixture)
        else:
            rejections.append(f"For {fixture.name}: {message}")
    return accepted_fixtures, rejections


def _make_violation_error(rule_name: str, messages: list[str]) -> InputError:
    heading = f"{rule_name} has {len(messages)} {'fault' if len(messages) == 1 else 'faults'}:"
    items = [_wrap_text(f"{number}. {message}") for number, message in enumerate(messages, 1)]
    return InputError("\n".join([heading, *items]))


def _wrap_text(text: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, subsequent_indent="   ", break_long_words=False, break_on_hyphens=False)
