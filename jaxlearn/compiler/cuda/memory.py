"""Primitives that read and write device memory from a kernel, and their lowering rules.

An address is a uint64 scalar, and offsets and strides count elements. A write returns its address, and happens only
if that result reaches the kernel's outputs. Memory that a launch writes must not be read in the same launch.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.typing import ArrayLike

from jaxlearn.compiler.cuda.c_syntax import ArraySpec, Index, Shape, flatten_index, get_c_type
from jaxlearn.compiler.cuda.context import Context
from jaxlearn.compiler.cuda.tensors import Tensor

ADDRESS_DTYPE = np.dtype(np.uint64)

_load_p = core.Primitive("load_strided")
_load_p.def_abstract_eval(lambda *operands, shape, dtype: jax.core.ShapedArray(shape, dtype))
_store_p = core.Primitive("store_strided")
_store_p.def_abstract_eval(lambda address, *operands: address)
_increment_p = core.Primitive("increment_counter")
_increment_p.def_abstract_eval(lambda address, *operands: address)


def load_strided(address: jax.Array, offset: ArrayLike, aval: ArraySpec, stride: ArrayLike = 1) -> jax.Array:
    """An array like `aval`, whose element number `i` is at `offset + i * stride`."""
    return _load_p.bind(address, jnp.int64(offset), jnp.int64(stride), shape=aval.shape, dtype=np.dtype(aval.dtype))


def store_strided(address: jax.Array, offset: ArrayLike, array: ArrayLike, stride: ArrayLike = 1) -> jax.Array:
    """Write element number `i` of `array` at `offset + i * stride`."""
    return _store_p.bind(address, jnp.int64(offset), jnp.int64(stride), array)


def increment_counter(address: jax.Array, offset: ArrayLike) -> jax.Array:
    """Atomically add 1 to the 64-bit integer at `offset`."""
    return _increment_p.bind(address, jnp.int64(offset))


def _format_pointer(
    address: Tensor, offset: Tensor, stride: Tensor, index: Index, shape: Shape, dtype: np.dtype
) -> str:
    element_offset = f"{offset.read_element()} + {flatten_index(index, shape)} * {stride.read_element()}"
    return f"(({get_c_type(dtype)} *){address.read_element()} + ({element_offset}))"


def _lower_load(context: Context, address: Tensor, offset: Tensor, stride: Tensor) -> Tensor:
    shape = context.aval.shape
    dtype = context.aval.dtype
    return context.create_result(
        lambda index: context.writer.define_value(
            dtype, f"load{_format_pointer(address, offset, stride, index, shape, dtype)}"
        )
    )


def _lower_store(context: Context, address: Tensor, offset: Tensor, stride: Tensor, array: Tensor) -> Tensor:
    for index in context.writer.iterate_indices(array.shape):
        pointer = _format_pointer(address, offset, stride, index, array.shape, array.dtype)
        context.writer.emit_line(f"*{pointer} = {array.read_element(index)};")
    return address


def _lower_increment(context: Context, address: Tensor, offset: Tensor) -> Tensor:
    context.writer.emit_line(
        f"add_atomically((unsigned long long *){address.read_element()} + {offset.read_element()}, 1);"
    )
    return address


RULES: dict[str, Callable[..., Tensor]] = {
    "load_strided": _lower_load,
    "store_strided": _lower_store,
    "increment_counter": _lower_increment,
}
