"""Warm-up: adapt the Gaussians, the step and the trajectory, pooling all chains."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.inference import rotation
from jaxstrat_kernels.inference.atlas import Atlas, refit

# Trajectories aim at this correlation between draws. Going lower would inflate the ESS of
# means at the cost of intervals.
_CORRELATION = -0.35
_MAX_STEPS = 256  # of one trajectory
_REJECTION = 0.13
_ROTATION_REJECTION = 0.27  # beyond it, gradients repay their cost
_JITTER = 0.2
_LARGEST_STEP = 0.75 * math.pi
_GOLDEN = (math.sqrt(5) - 1) / 2


class Tuning(NamedTuple):
    atlas: Atlas
    step: Array  # the largest angle of one leapfrog step
    rejection: Array  # its rate in the last chunk
    spread: Array  # each parameter's variance, relative to its Gaussian's
    chunks: Array  # of warm-up so far
    caution: Array  # how often the warm-up has been begun again
    settled: Array
    rotating: Array  # whether most moves are rotations

    @property
    def turn(self) -> Array:
        """The angle that gives a Gaussian's draws the correlation wanted."""
        # A rejection repeats a draw, and an accepted turn correlates by its cosine.
        rejection = jnp.minimum(self.rejection, _REJECTION)
        return jnp.arccos((_CORRELATION - rejection) / (1 - rejection))

    @property
    def length(self) -> Array:
        """The mean angle of a trajectory: enough for the parameter that spreads furthest."""
        return self.turn * jnp.sqrt(jnp.maximum(self.spread.max() - 0.25, 1)) * 1.5**self.caution


class Trace(NamedTuple):
    """A chunk of iterations, shaped (chain, iteration, ...)."""

    position: Array
    log_density: Array
    gradient: Array
    mode: Array
    acceptance: Array
    diverged: Array
    report: Any = None


def start(atlas: Atlas, step: float) -> Tuning:
    zero, no, spread = jnp.array(0), jnp.array(False), jnp.ones_like(atlas.centre[0])
    return Tuning(atlas, jnp.array(step), jnp.array(0.0), spread, zero, zero, no, no)


def begin_again(tuning: Tuning) -> Tuning:
    """Give up rotations, or else warm up for longer, towards smaller steps and longer paths."""
    return tuning._replace(
        chunks=jnp.where(tuning.rotating, tuning.chunks, 0),
        caution=tuning.caution + ~tuning.rotating,
        settled=jnp.array(False),
        rotating=jnp.array(False),
    )


def trajectory(tuning: Tuning, iteration: Array, most: int = _MAX_STEPS) -> tuple[Array, Array]:
    """The angle and number of steps. They vary against resonance, alike in all chains."""
    length = tuning.length * (1 + _JITTER * (2 * (iteration * _GOLDEN % 1) - 1))
    steps = jnp.minimum(jnp.ceil(length / tuning.step), most)
    return jnp.minimum(length / steps, tuning.step), steps.astype(jnp.int32)


def jump_is_due(atlas: Atlas, iteration: Array) -> Array:
    """Jump at every iteration between rival modes, and at every eighth if one dominates."""
    rate = jnp.clip(4 * jnp.sqrt(-jnp.expm1(atlas.log_weight[0])), 1 / 8, 1)
    return (atlas.live > 1) & (iteration * math.sqrt(2) % 1 < rate)


def adapt(tuning: Tuning, trace: Trace, least_chunks: int, patience: float) -> Tuning:
    """Learn from one chunk. Warm-up lasts longer the more steps a trajectory needs.

    It ends at once if rotations would do, and hold no chain for more than `patience` iterations.
    """
    position, gradient = (x.reshape(trace.mode.size, -1) for x in (trace.position, trace.gradient))
    mode, chunks = trace.mode.ravel(), tuning.chunks + 1

    # The harmonic mean lets one stuck chain shorten everyone's step.
    acceptance = 1 / jnp.mean(1 / (trace.acceptance.mean(1) + 0.01)) - 0.01
    rejection_wanted = _REJECTION * 0.4**tuning.caution
    # The rejection rate grows with the square of the steps taken, which may be below the largest.
    taken = jnp.sqrt(jnp.mean(trajectory(tuning, jnp.arange(8))[0] ** 2))
    ideal = taken * jnp.clip(jnp.sqrt(rejection_wanted / (1.001 - acceptance)), 0.3, 2.5)
    gain = jnp.where(acceptance < 0.4, 1, jnp.minimum(1, 1.5 / jnp.sqrt(chunks)))
    step = jnp.minimum(tuning.step * (ideal / tuning.step) ** gain, _LARGEST_STEP)

    memory = 0.5 * (tuning.chunks + 4 * tuning.caution)  # in chunks; early ones fade
    atlas = refit(tuning.atlas, position, gradient, mode, 30 + memory * len(mode))
    variance = jnp.sum(atlas.root**2, -1)
    seen = jnp.mean((position - atlas.centre[mode]) ** 2 / variance[mode], 0)
    spread = (memory * tuning.spread + seen) / (memory + 1)

    needed = jnp.clip(5 * tuning.length / step - 3, least_chunks, 24) * 2**tuning.caution
    on_target = acceptance > 1 - 1.6 * rejection_wanted
    settled = chunks >= jnp.where(on_target, needed, 2 * needed)
    tuned = Tuning(
        atlas, step, 1 - acceptance, spread, chunks, tuning.caution, settled, tuning.rotating
    )
    if not patience:
        return tuned

    # They get one trial, by the Gaussian fitted before these draws, so as not to win by luck.
    rejection, wait = rotation.forecast(tuning.atlas, trace.position, trace.log_density)
    rotating = (rejection < _ROTATION_REJECTION) & (wait < patience)
    rotating &= (chunks == least_chunks) & (tuning.caution == 0)
    return tuned._replace(
        rejection=jnp.where(rotating, rejection, tuned.rejection),
        settled=settled | rotating,
        rotating=rotating,
    )
