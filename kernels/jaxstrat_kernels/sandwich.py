"""The variance of a sum of estimating functions, with no model for it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.blocks import Blocks, sum_blocks


def meat(scores: Callable[[Any], Array], blocks: Blocks, clusters: Array | None) -> Array:
    """`scores(rows)` is shaped (parameter, row). G clusters or units give a factor G / (G - 1)."""
    if clusters is None:
        count = blocks.rows.weight.sum()
        products = sum_blocks(
            lambda rows, _: jnp.inner(scores(rows) * rows.weight, scores(rows)), blocks, float
        )
    else:
        count = clusters.max() + 1
        weighted = lax.map(lambda rows: (scores(rows) * rows.weight).T, blocks.rows)
        totals = jax.ops.segment_sum(
            weighted.reshape(clusters.size, -1), clusters.ravel(), clusters.size
        )
        products = totals.T @ totals
    return products * count / (count - 1)
