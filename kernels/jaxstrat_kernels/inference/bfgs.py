"""BFGS ascent that spends exactly one evaluation on each step.

The line search is part of the state, so starts under `vmap` never wait for each other's
searches, and the compiled program holds one copy of the model.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.control import select


class Climber(NamedTuple):
    position: Array
    value: Array
    gradient: Array
    covariance: Array  # the running estimate of the inverse of minus the Hessian
    reach: Array  # the longest move allowed in any coordinate
    fraction: Array  # of the full step, to try next
    converged: Array

    @property
    def stopped(self) -> Array:
        return self.converged | (self.fraction < 1e-9)


def start(position: Array, covariance: Array) -> Climber:
    """With no gradient yet, the first step stays in place and evaluates the start."""
    one = jnp.ones((), position.dtype)
    zeros = jnp.zeros_like(position)
    return Climber(position, -jnp.inf * one, zeros, covariance, one / 2, one, jnp.array(False))


def step(
    log_density: Callable[[Array], tuple[Array, Array]], climber: Climber, tolerance: float
) -> Climber:
    """Try one point. The climb has converged when Newton's decrement is below `tolerance`."""
    full = climber.covariance @ climber.gradient
    longest = jnp.abs(full).max()
    move = climber.fraction * jnp.minimum(1, climber.reach / longest) * full
    value, gradient = log_density(climber.position + move)

    slope, end_slope = climber.gradient @ move, gradient @ move
    gain = value - climber.value
    # Near the top a gain drowns in rounding, and the slopes judge the step (Hager and Zhang 2005).
    by_slopes = (gain > -0.01) & (slope < 0.1) & (end_slope > -0.8 * slope)
    accept = ((gain > 1e-4 * slope) | by_slopes) & jnp.isfinite(value + end_slope)

    covariance = _update(climber.covariance, move, climber.gradient - gradient)
    held_back = (longest > climber.reach) & (climber.fraction == 1)
    moved = Climber(
        climber.position + move,
        value,
        gradient,
        covariance,
        jnp.where(held_back, 1.5 * climber.reach, climber.reach),
        jnp.ones_like(climber.fraction),
        gradient @ covariance @ gradient < tolerance,
    )
    return select(accept, moved, climber._replace(fraction=0.3 * climber.fraction))


def _update(covariance: Array, move: Array, change: Array) -> Array:
    curvature = move @ change
    image = covariance @ change
    half = (0.5 * (1 + change @ image / curvature) * move - image) / curvature
    updated = covariance + jnp.outer(half, move) + jnp.outer(move, half)
    # Where the surface is not concave there is nothing to learn, except to stride further.
    return jnp.where(curvature > 0, updated, jnp.where(curvature < 0, 2, 1) * covariance)
