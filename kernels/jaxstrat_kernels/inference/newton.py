"""Newton's ascent with some parameters held, which also follows a profile likelihood."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.control import select

_MAX_STEPS = 100


class Derivatives(NamedTuple):
    value: Array
    gradient: Array
    information: Array  # minus the Hessian


class Summit(NamedTuple):
    """The top of a quadratic approximation, over the parameters that are not held."""

    position: Array
    value: Array
    slope: Array  # of the profile, in each held parameter
    # Between free parameters, minus their covariance. Between held ones, the profile's curvature.
    # Between a free and a held one, minus the rate at which the first follows the second.
    swept: Array
    concave: Array
    converged: Array

    def shifted(self, held: Array, number: Array, target: Array) -> Array:
        """Where the top should be once the held parameter `number` is at `target`."""
        rates = jnp.where(held, 0, -self.swept[number])
        return (self.position + (target - self.position[number]) * rates).at[number].set(target)


def _sweep(matrix: Array, held: Array) -> tuple[Array, Array]:
    """Goodnight's (1979) sweep of each free pivot, and whether all of them were positive.

    Taking a pivot's absolute value makes the step an ascent where the surface is not concave.
    """
    floors, numbers = 1e-13 * jnp.abs(jnp.diagonal(matrix)) + 1e-100, jnp.arange(len(matrix))

    def eliminate(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, concave = carry
        own, pivot = numbers == k, matrix[k, k]
        column = jnp.where(own, -1, matrix[k])
        cleared = jnp.where(own | own[:, None], 0, matrix)
        swept = cleared - jnp.outer(column, column) / jnp.maximum(jnp.abs(pivot), floors[k])
        return jnp.where(held[k], matrix, swept), concave & (held[k] | (pivot > 0))

    return lax.fori_loop(0, len(held), eliminate, (matrix, jnp.array(True)))


def _summit(position: Array, local: Derivatives, held: Array, tolerance: Array | float) -> Summit:
    bordered = jnp.vstack(
        [jnp.column_stack([local.information, local.gradient]), jnp.append(local.gradient, 0)]
    )
    swept, concave = _sweep(bordered, held)
    border, decrement = swept[-1, :-1], -swept[-1, -1]
    top, value = position + jnp.where(held, 0, border), local.value + decrement / 2
    return Summit(top, value, border, swept[:-1, :-1], concave, decrement < tolerance)


def climb(
    evaluate: Callable[[Array], Derivatives],
    start: Array,
    held: Array,
    tolerance: Array | float,
    reach: Array,
    limit: Array,
) -> Summit:
    """Climb until Newton's decrement is below `tolerance`.

    No step moves a parameter by more than its `reach`. One whose size gets to its `limit` is held.
    """

    class Climber(NamedTuple):
        position: Array
        value: Array
        summit: Summit
        fraction: Array  # of the full step, to try next
        steps: Array

    def step(old: Climber) -> Climber:
        move = old.summit.position - old.position
        move *= old.fraction / jnp.maximum(1, jnp.max(jnp.abs(move) / reach))
        position = jnp.clip(old.position + move, -limit, limit)
        local = evaluate(position)
        summit = _summit(position, local, held | (jnp.abs(position) >= limit), tolerance)
        # Near the top a gain drowns in rounding.
        accept = (local.value >= old.value - 1e-12 * jnp.abs(old.value)) & jnp.isfinite(
            summit.value
        )
        moved = Climber(position, local.value, summit, jnp.array(1.0), old.steps + 1)
        return select(accept, moved, old._replace(fraction=0.3 * old.fraction, steps=old.steps + 1))

    # With its summit at the start, the first step stays in place and evaluates.
    lowest, no = jnp.array(-jnp.inf), jnp.array(False)
    unknown = Summit(start, lowest, jnp.zeros_like(start), jnp.zeros((len(start),) * 2), no, no)
    last = lax.while_loop(
        lambda climber: ~climber.summit.converged & (climber.steps < _MAX_STEPS),
        step,
        Climber(start, lowest, unknown, jnp.array(1.0), jnp.array(0)),
    )
    reached = last.summit._replace(position=last.position, value=last.value)
    return select(last.summit.converged, last.summit, reached)
