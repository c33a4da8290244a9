"""Write C statements in static single assignment form, with common subexpressions eliminated."""

import itertools
import math
from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from jaxlearn.compiler.cuda.c_syntax import INDEX_DTYPE, Index, Offset, Shape, get_c_type

MAX_REGISTER_SIZE = 32
"""An array of at most this many elements is held as separate scalars, and loops of this length are unrolled."""


class SourceWriter:
    """The body of a kernel.

    Attributes:
        lines: The statements so far.
        memo: The variables in scope, by the expression or array element that they hold.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.memo: ChainMap[Hashable, str] = ChainMap()
        self._counter = itertools.count()

    def create_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._counter)}"

    def emit_line(self, statement: str) -> None:
        self.lines.append(statement)

    def declare_variable(self, dtype: np.dtype, expression: str) -> str:
        """A new variable that holds the current value of `expression`."""
        name = self.create_name("v")
        self.emit_line(f"{get_c_type(dtype)} {name} = {expression};")
        return name

    def define_value(self, dtype: np.dtype, expression: str) -> str:
        """A variable that is never assigned again, for an `expression` of such variables."""
        key = (dtype, expression)
        if key not in self.memo:
            self.memo[key] = self.declare_variable(dtype, expression)
        return self.memo[key]

    def define_offset(self, offset: Offset) -> Offset:
        """`offset` as a constant or a variable. Repeating its expression would grow exponentially under fusion."""
        return self.define_value(INDEX_DTYPE, offset) if isinstance(offset, str) else offset

    @contextmanager
    def open_block(self, header: str) -> Iterator[None]:
        self.emit_line(f"{header} {{")
        self.memo = self.memo.new_child()
        yield
        self.memo = self.memo.parents
        self.emit_line("}")

    def iterate_indices(self, shape: Shape) -> Iterator[Index]:
        """Indices that cover `shape` in row-major order. Short trailing axes are unrolled; the others are C loops."""
        if 0 in shape:
            return
        loop_count = next(axis for axis in range(len(shape) + 1) if math.prod(shape[axis:]) <= MAX_REGISTER_SIZE)
        unrolled_shape = shape[loop_count:]
        with ExitStack() as blocks:
            counters: list[Offset] = []
            for axis, size in enumerate(shape[:loop_count]):
                if size == 1:
                    counters.append(0)
                    continue
                counter = self.create_name("i")
                is_short_body = axis == loop_count - 1 and math.prod(unrolled_shape) <= 2
                self.emit_line(f"#pragma unroll {4 if is_short_body else 1}")
                blocks.enter_context(self.open_block(f"for (int {counter} = 0; {counter} < {size}; {counter}++)"))
                counters.append(counter)
            for trailing_index in np.ndindex(unrolled_shape):
                yield (*counters, *trailing_index)
