"""Gaussian approximations of the modes, which give each region its own coordinates.

A position belongs to mode k with probability r_k(position). Chains sample the pair from
density(position) * r_k(position), whose margin is the target itself, however poor the
approximations are (Pompe, Holmes and Łatuszyński 2020).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.inference.modes import Modes
from jaxstrat_kernels.linalg import cholesky, eigh, invert_root, solve_transposed_root
from jaxstrat_kernels.status import Status

MAX_LIVE = 8  # modes that the chains visit
_NEGLIGIBLE = -14.0  # a mode this far below the heaviest in log mass is left out
_DEGREES = 15.0  # heavy tails in r_k, so that no mode loses its own outskirts


class Atlas(NamedTuple):
    """The modes worth visiting, heaviest first."""

    source: Array  # the slot of `Modes` that each came from
    log_weight: Array  # Laplace's approximation; -inf beyond `live`
    centre: Array
    root: Array
    whiten: Array  # the inverse of `root`
    log_volume: Array
    live: Array  # how many slots are in use


def log_masses(modes: Modes) -> Array:
    """Laplace's approximation to the log of each regular mode's mass."""
    mass = modes.log_density + _log_volume(modes.root)
    return jnp.where(modes.status == Status.OK, mass, -jnp.inf)


def _log_volume(root: Array) -> Array:
    return jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(-1)


def from_modes(modes: Modes, start: Array, frame: Array, most: int = MAX_LIVE) -> Atlas:
    """A density with no regular mode, such as a funnel, begins from `start` and `frame`."""
    mass, source = lax.top_k(log_masses(modes), min(len(modes.status), most))
    found = jnp.isfinite(mass)
    relative = jnp.where(found, mass - mass[0], -jnp.inf).at[0].set(0)
    live = relative > _NEGLIGIBLE
    centre = jnp.where(found[:, None], modes.position[source], start)
    root = jnp.where(found[:, None, None], modes.root[source], frame)
    log_weight = jax.nn.log_softmax(jnp.where(live, relative, -jnp.inf))
    whiten = jax.vmap(invert_root)(root)
    return Atlas(source, log_weight, centre, root, whiten, _log_volume(root), live.sum())


def heaviest(atlas: Atlas) -> Atlas:
    """The first mode's Gaussian, to stand for all of them."""
    first = jax.tree.map(lambda leaf: jnp.atleast_1d(leaf)[:1], atlas)
    return first._replace(log_weight=jnp.zeros(1), live=jnp.ones_like(atlas.live))


def locate(atlas: Atlas, position: Array) -> tuple[Array, Array]:
    """The position in each mode's coordinates, and the log of each r_k."""
    origin = jnp.einsum("kij,kj->ki", atlas.whiten, atlas.centre)
    whitened = jnp.tensordot(position, atlas.whiten, (0, 2)) - origin
    distance = jnp.log1p(jnp.sum(whitened**2, 1) / _DEGREES)
    pull = atlas.log_weight - atlas.log_volume - 0.5 * (_DEGREES + len(position)) * distance
    return whitened, jax.nn.log_softmax(pull)


def refit(atlas: Atlas, position: Array, gradient: Array, mode: Array, trust: Array) -> Atlas:
    """Move each Gaussian towards its draws, counting the present one as `trust` draws.

    The new covariance is the geometric mean of the draws' covariance and the inverse of their
    gradients' (Seyboldt and others, in nutpie). For a Gaussian target it has no sampling noise.
    """

    def refit_one(k: Array, atlas: Atlas) -> Atlas:
        root, own = atlas.root[k], (mode == k)[:, None]
        draws = jnp.where(own, (position - atlas.centre[k]) @ atlas.whiten[k].T, 0)
        slopes = jnp.where(own, gradient @ root, 0)
        (mean, spread), (drift, steepness) = (
            _moments(values, own.sum() + trust, trust) for values in (draws, slopes)
        )
        steep_root = cholesky(steepness)
        values, axes = eigh(steep_root.T @ spread @ steep_root)
        half = solve_transposed_root(steep_root, axes * values**0.25)
        covariance = half @ half.T
        # The Newton step is exact for a Gaussian; elsewhere it must not fling the centre away.
        newton = covariance @ drift
        centre = atlas.centre[k] + root @ (mean + newton / jnp.maximum(1, jnp.abs(newton).max()))
        new_root = root @ cholesky(covariance)
        usable = jnp.isfinite(new_root.sum() + centre.sum())
        root, centre = jnp.where(usable, new_root, root), jnp.where(usable, centre, atlas.centre[k])
        return atlas._replace(
            centre=atlas.centre.at[k].set(centre),
            root=atlas.root.at[k].set(root),
            whiten=atlas.whiten.at[k].set(invert_root(root)),
            log_volume=atlas.log_volume.at[k].set(_log_volume(root)),
        )

    return lax.fori_loop(0, atlas.live, refit_one, atlas)


def _moments(values: Array, count: Array, trust: Array) -> tuple[Array, Array]:
    mean = values.sum(0) / count
    second = (values.T @ values + trust * jnp.eye(len(mean))) / count
    return mean, second - jnp.outer(mean, mean)
