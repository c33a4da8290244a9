"""C types, literals and index arithmetic."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

type Shape = tuple[int, ...]
type Offset = int | str
"""An integer known at compile time, or a C expression of type int."""
type Index = tuple[Offset, ...]

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}
INDEX_DTYPE = np.dtype(np.int32)


class ArraySpec(Protocol):
    """Anything with a shape and a dtype: an abstract value, a `jax.ShapeDtypeStruct`, an array or a `Tensor`."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...


class LoweringError(NotImplementedError):
    """The function uses a primitive, dtype or parameter that the generator has no lowering rule for."""


def get_c_type(dtype: np.dtype) -> str:
    if dtype.name not in C_TYPES:
        raise LoweringError(f"no lowering rule for dtype {dtype.name}")
    return C_TYPES[dtype.name]


def format_literal(value: ArrayLike, dtype: np.dtype) -> str:
    """An exact C expression for `value`."""
    c_type = get_c_type(dtype)
    scalar = np.asarray(value, dtype)
    if dtype.kind == "f" and np.isfinite(scalar):
        return f"({float(scalar).hex()}{'f' if dtype.itemsize == 4 else ''})"
    bits = f"{int(scalar.view(f'u{dtype.itemsize}'))}{'ull' if dtype.itemsize == 8 else 'u'}"
    return f"bitcast<{c_type}>({bits})" if dtype.kind == "f" else f"(({c_type}){bits})"


def add_offsets(*offsets: Offset) -> Offset:
    constant = sum(int(offset) for offset in offsets if not isinstance(offset, str))
    terms = [offset for offset in offsets if isinstance(offset, str)]
    if not terms:
        return constant
    terms += [str(constant)] if constant else []
    return terms[0] if len(terms) == 1 else f"({' + '.join(terms)})"


def scale_offset(offset: Offset, factor: int) -> Offset:
    if not isinstance(offset, str):
        return offset * int(factor)
    return offset if factor == 1 else f"({offset} * {factor})"


def get_strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def flatten_index(index: Sequence[Offset], shape: Shape) -> Offset:
    """The row-major offset of `index`."""
    return add_offsets(*map(scale_offset, index, get_strides(shape)))


def unflatten_index(offset: Offset, shape: Shape) -> Index:
    """The inverse of `flatten_index`."""

    def get_component(size: int, stride: int) -> Offset:
        if size == 1:
            return 0
        return f"(int)((unsigned){offset} / {stride} % {size})" if isinstance(offset, str) else offset // stride % size

    return tuple(map(get_component, shape, get_strides(shape)))
