"""The table of lowering rules.

A rule takes a `Context` and the operands as `Tensor`s, and returns the result. Control flow is in emitter.py, and
primitives that are rewritten as others are in decompositions.py.
"""

from collections.abc import Callable

from jaxlearn.compiler.cuda import elementwise, indexing, memory, rearrangement, reductions
from jaxlearn.compiler.cuda.tensors import Tensor

LOWERING_RULES: dict[str, Callable[..., Tensor]] = (
    elementwise.RULES | rearrangement.RULES | indexing.RULES | reductions.RULES | memory.RULES
)
