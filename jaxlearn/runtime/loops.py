"""Schedules for the time loop. They give identical results, and differ in when they generate the random words."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.fusion import fuse_outputs
from jaxlearn.core.types import PyTree

STEPS_PER_BLOCK = 64


class LoopBody(NamedTuple):
    """The two parts of a step, whose `step_index` counts from 1.

    Attributes:
        draw_words: `draw_words(step_index)` returns the step's random words. It does not depend on the carry.
        step: `step(carry, words, step_index)` returns the next carry.
    """

    draw_words: Callable[[jax.Array], PyTree]
    step: Callable[[PyTree, PyTree, jax.Array], PyTree]

    def draw_fused_words(self, step_index: jax.Array) -> PyTree:
        """`draw_words` as one fused loop, so that XLA does not repeat the hash in each consumer."""
        leaves, treedef = jax.tree.flatten(self.draw_words(step_index))
        return jax.tree.unflatten(treedef, fuse_outputs(leaves))


type LoopSchedule = Callable[[LoopBody, jax.Array, jax.Array, PyTree], PyTree]
"""`schedule(body, begin, end, carry)` advances a carry that has taken `begin` steps until it has taken `end`."""


def run_pipelined_loop(body: LoopBody, begin: jax.Array, end: jax.Array, carry: PyTree) -> PyTree:
    """Software pipelining, for a tile of runs on a CPU: each iteration also draws the words of the next step."""

    def run_step(step_count: jax.Array, state: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        carry, words = state
        return body.step(carry, words, step_count + 1), body.draw_fused_words(step_count + 2)

    return lax.fori_loop(begin, end, run_step, (carry, body.draw_fused_words(begin + 1)))[0]


def run_blocked_loop(body: LoopBody, begin: jax.Array, end: jax.Array, carry: PyTree) -> PyTree:
    """For a single run on a CPU: draw the words of `STEPS_PER_BLOCK` steps at once, the only work that vectorizes."""

    def run_block(state: tuple[jax.Array, PyTree]) -> tuple[jax.Array, PyTree]:
        step_count, carry = state
        block_words = body.draw_fused_words(step_count + 1 + jnp.arange(STEPS_PER_BLOCK, dtype=np.uint32))

        def run_step(offset: jax.Array, carry: PyTree) -> PyTree:
            words = jax.tree.map(lambda row: lax.dynamic_index_in_dim(row, offset, keepdims=False), block_words)
            return body.step(carry, words, step_count + 1 + offset)

        block_length = jnp.minimum(end - step_count, STEPS_PER_BLOCK)
        return step_count + block_length, lax.fori_loop(np.uint32(0), block_length, run_step, carry)

    return lax.while_loop(lambda state: state[0] < end, run_block, (begin, carry))[1]


def run_sequential_loop(body: LoopBody, begin: jax.Array, end: jax.Array, carry: PyTree) -> PyTree:
    """For plain `vmap` on an accelerator: each iteration draws its own words."""

    def run_step(step_count: jax.Array, carry: PyTree) -> PyTree:
        return body.step(carry, body.draw_words(step_count + 1), step_count + 1)

    return lax.fori_loop(begin, end, run_step, carry)
