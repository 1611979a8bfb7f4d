"""Factorisations that are safe to batch. The kernels use no others.

Given a large batch, jaxlib 0.10 hands parts of it to XLA's CPU threads and blocks the present
one until they finish. Once every thread is blocked in that way, the process hangs for good.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

_SMALL = 10_000  # a batch's size times the cube of its order, well below what jaxlib would split


def _never_split(operation: Callable[..., Any]) -> Callable[..., Any]:
    @custom_vmap
    def guarded(*matrices: Array) -> Any:
        *batch, _, order = matrices[0].shape
        if not batch or math.prod(batch) * order**3 < _SMALL or jax.default_backend() != "cpu":
            return operation(*matrices)
        return lax.map(lambda members: guarded(*members), matrices)

    @guarded.def_vmap
    def _(size: int, is_batched: list[bool], *matrices: Array) -> Any:
        pairs = zip(matrices, is_batched, strict=True)
        result = guarded(*(x if has else jnp.broadcast_to(x, (size, *x.shape)) for x, has in pairs))
        return result, jax.tree.map(lambda _: True, result)

    return guarded


_solve = partial(lax.linalg.triangular_solve, left_side=True, lower=True)
cholesky = _never_split(jnp.linalg.cholesky)
eigh = _never_split(jnp.linalg.eigh)
solve_root = _never_split(_solve)  # with a lower-triangular matrix, for a matrix
solve_transposed_root = _never_split(partial(_solve, transpose_a=True))


def invert_root(root: Array) -> Array:
    return solve_root(root, jnp.eye(len(root), dtype=root.dtype))
