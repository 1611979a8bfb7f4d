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

_RIVALS = 1e-4  # the weight of other modes, beyond which chains must be able to jump often


class Point(NamedTuple):
    position: Array
    whitened: Array  # in the coordinates of the heaviest mode
    excess: Array  # of the log density over that mode's Gaussian


def point(atlas: Atlas, position: Array, log_density: Array) -> Point:
    """Leading axes are kept."""
    whitened = (position - atlas.centre[0]) @ atlas.whiten[0].T
    return Point(position, whitened, log_density + 0.5 * jnp.sum(whitened**2, -1))


def forecast(atlas: Atlas, position: Array, log_density: Array) -> tuple[Array, Array]:
    """From another sampler's draws: the rate of rejections, and the longest wait for a move."""
    excess = point(atlas, position, log_density).excess
    wait = jnp.exp(excess.max() - excess.mean())
    return 0.6 * excess.std(), jnp.where(atlas.log_weight[0] > -_RIVALS, wait, jnp.inf)


def move(
    log_density: Callable[[Array], Array],
    atlas: Atlas,
    angle: Array,
    momentum: Array,
    log_threshold: Array,
    current: Point,
) -> Point:
    whitened = jnp.cos(angle) * current.whitened + jnp.sin(angle) * momentum
    position = atlas.centre[0] + whitened @ atlas.root[0].T
    proposal = Point(position, whitened, log_density(position) + 0.5 * whitened @ whitened)
    return select(log_threshold < proposal.excess - current.excess, proposal, current)
