"""Control flow that stays cheap under `vmap`."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Tree = TypeVar("Tree")


def select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """`where` over whole trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def repeat(times: int, update: Callable[[Any], Any], value: Any) -> Any:
    """A loop that NumPy runs at once, and that compiles to one copy of its body."""
    if isinstance(value, np.ndarray):
        return reduce(lambda old, _: update(old), range(times), value)
    return lax.fori_loop(0, times, lambda _, old: update(old), value)


def when(condition: Array, update: Callable[[Tree], Tree], value: Tree) -> Tree:
    """Apply `update` if `condition` holds.

    A batched `cond` always pays for both branches. This loop runs only if some member needs it.
    """
    return lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.zeros_like(condition), update(carry[1])),
        (condition, value),
    )[1]
