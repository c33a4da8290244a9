"""Collect a rule's contract violations, and explain the exceptions that its code raises."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.core.user_code import is_user_frame
from jaxlearn.models.validation.rule_outputs import TRACING_ERROR_ADVICE

MAX_DISPLAYED_VALUES = 8
MAX_MESSAGE_LENGTH = 300

HIDDEN_STATE_ADVICE = (
    "A method runs when JAX traces it and not in each round, so keep mutable values in the state and draw with chance."
)
EXPLANATIONS: dict[type[Exception] | str, str] = {
    **dict(TRACING_ERROR_ADVICE.items()),
    jax.errors.UnexpectedTracerError: f"it reads a value kept from an earlier call. {HIDDEN_STATE_ADVICE}",
    "Leaked trace": f"it keeps a value outside the state. {HIDDEN_STATE_ADVICE}",
    "cannot assign to field": f"it assigns to the rule, which is frozen. {HIDDEN_STATE_ADVICE}",
    "JAX arrays are immutable": "it assigns to an entry of an array. Use x.at[i].set(value), or jnp.where.",
    "Reverse-mode differentiation does not work": "it has a loop of unknown length. Use lax.scan.",
}
"""The cause of a common exception and its remedy, by exception class or by a substring of its message."""


class ViolationCollector:
    """Keeps the message of the first violation in each category."""

    def __init__(self) -> None:
        self.messages: dict[str, str] = {}

    def add_violation(self, category: str, message: str) -> None:
        self.messages.setdefault(category, message)

    @contextmanager
    def catch_exceptions(self, category: str, message_prefix: str) -> Iterator[None]:
        """Suppress an exception in the block, and record it as a violation."""
        try:
            yield
        except Exception as error:  # User code can raise anything.
            self.add_violation(category, f"{message_prefix}: {_explain_error(error)}{_format_user_location(error)}")


def format_values(values: ArrayLike) -> str:
    """A number, or the first elements of an array, for a violation's message."""
    array = np.asarray(values, float)
    text = ", ".join(f"{value:.6g}" for value in array.flat[:MAX_DISPLAYED_VALUES])
    if array.size > MAX_DISPLAYED_VALUES:
        text += ", ..."
    return f"[{text}]" if array.ndim else text


def _explain_error(error: Exception) -> str:
    for pattern, explanation in EXPLANATIONS.items():
        if pattern in str(error) if isinstance(pattern, str) else isinstance(error, pattern):
            return explanation
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:MAX_MESSAGE_LENGTH].rstrip('.')}."


def _format_user_location(error: Exception) -> str:
    """The file, line number and source of the innermost user frame in the traceback, or "" if there is none."""
    user_frames = traceback.StackSummary.extract(
        (frame, line_number)
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if is_user_frame(frame) and frame.f_code.co_filename != "<string>"  # A dataclass's generated methods.
    )
    if not user_frames:
        return ""
    innermost = user_frames[-1]
    return f" See {Path(innermost.filename).name}, line {innermost.lineno}: {innermost.line}".rstrip(": ")
