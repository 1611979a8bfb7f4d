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


def sum_blocks(summand: Callable[[Any, Array], Any], blocks: Blocks, dtype: DTypeLike) -> Any:
    """Add up `summand(rows, block_number)` in `dtype`.

    Rows may be float32 while the total is float64, which keeps an acceptance ratio accurate at
    millions of rows. No temporary is ever larger than a block.
    """

    def one_block(number: Any) -> Any:
        rows = jax.tree.map(lambda leaf: leaf[number], blocks.rows)
        return jax.tree.map(lambda term: term.astype(dtype), summand(rows, number))

    if len(jax.tree.leaves(blocks.rows)[0]) == 1:
        return one_block(0)
    traced_once = jax.jit(one_block)
    first = jnp.zeros_like(blocks.used)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(traced_once, first))
    return lax.fori_loop(
        first,
        blocks.used,
        lambda number, total: jax.tree.map(jnp.add, total, traced_once(number)),
        zeros,
    )
