"""Sums over rows, one cache-sized block at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike


class Blocks(NamedTuple):
    """A tree of arrays shaped (block, ..., row), of which the first `used` blocks hold data."""

    rows: Any
    used: Array

    def astype(self, dtype: DTypeLike) -> "Blocks":
        return self._replace(rows=jax.tree.map(lambda leaf: leaf.astype(dtype), self.rows))


def sum_blocks(summand: Callable[[Any, Array], Any], blocks: Blocks, dtype: DTypeLike) -> Any:
    """Add up `summand(rows, block_number)` in `dtype`.

    Rows may be float32 while the total is float64, which keeps an acceptance ratio accurate at
    millions of rows. No temporary is ever larger than a block.
    """

    def block(number: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[number], blocks.rows)

    @jax.jit
    def term(rows: Any, number: Any) -> Any:
        return jax.tree.map(lambda value: value.astype(dtype), summand(rows, number))

    first = jnp.zeros_like(blocks.used)
    if len(jax.tree.leaves(blocks.rows)[0]) == 1:
        return term(block(0), first)

    # Carrying the block keeps its slicing out of the arithmetic, which XLA can then vectorise.
    def add_block(number: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        total, rows = carry
        return jax.tree.map(jnp.add, total, term(rows, number)), block(number + 1)

    zeros = jax.tree.map(jnp.zeros_like, term.eval_shape(block(0), first))
    return lax.fori_loop(first, blocks.used, add_block, (zeros, block(0)))[0]
