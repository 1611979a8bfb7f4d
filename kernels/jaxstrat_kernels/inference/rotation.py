"""A Metropolis move that needs no gradient, for posteriors that are close to one Gaussian.

It follows that Gaussian's own Hamiltonian flow, which is the preconditioned Crank-Nicolson
proposal of Cotter and others (2013). Over a wide angle its energy error is smaller than that of
one leapfrog step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.control import select
from jaxstrat_kernels.inference.atlas import Atlas


class Point(NamedTuple):
    whitened: Array  # in the coordinates of the heaviest mode
    excess: Array  # of the log density over that mode's Gaussian


def point(atlas: Atlas, position: Array, log_density: Array) -> Point:
    """Leading axes are kept."""
    whitened = (position - atlas.centre[0]) @ atlas.whiten[0].T
    return Point(whitened, log_density + 0.5 * jnp.sum(whitened**2, -1))


def forecast(atlas: Atlas, position: Array, log_density: Array) -> tuple[Array, Array]:
    """From another sampler's draws: the rate of rejections, and the longest wait for a move."""
    excess = point(atlas, position, log_density).excess
    return 0.6 * excess.std(), jnp.exp(excess.max() - excess.mean())


def position_of(atlas: Atlas, whitened: Array) -> Array:
    return atlas.centre[0] + whitened @ atlas.root[0].T


def move(
    log_density: Callable[[Array], Array],
    atlas: Atlas,
    momentum: Array,
    log_threshold: Array,
    current: Point,
    angle: Array,
) -> Point:
    whitened = jnp.cos(angle) * current.whitened + jnp.sin(angle) * momentum
    excess = log_density(position_of(atlas, whitened)) + 0.5 * whitened @ whitened
    return select(log_threshold < excess - current.excess, Point(whitened, excess), current)
