"""Warm-up: adapt the Gaussians, the step and the trajectory, pooling all chains."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.inference.atlas import Atlas, refit

# A quarter turn makes a Gaussian's draws independent; a little more makes up for rejections.
_TURN = 0.58 * math.pi
_JITTER = 0.25
_LARGEST_STEP = 0.6 * math.pi
_GOLDEN = (math.sqrt(5) - 1) / 2


class Tuning(NamedTuple):
    atlas: Atlas
    step: Array  # the largest angle of one leapfrog step
    spread: Array  # each parameter's variance, relative to its Gaussian's
    chunks: Array  # of warm-up so far
    caution: Array  # how often the warm-up has been begun again
    settled: Array

    @property
    def length(self) -> Array:
        """The mean angle of a trajectory: enough for the parameter that spreads furthest."""
        return _TURN * jnp.sqrt(jnp.maximum(self.spread.max() - 0.2, 1)) * 1.5**self.caution


class Trace(NamedTuple):
    """A chunk of iterations, shaped (chain, iteration, ...)."""

    position: Array
    gradient: Array
    mode: Array
    acceptance: Array
    diverged: Array
    report: Array


def start(atlas: Atlas, step: float) -> Tuning:
    zero = jnp.array(0)
    return Tuning(atlas, jnp.array(step), jnp.ones_like(atlas.centre[0]), zero, zero, zero > 0)


def begin_again(tuning: Tuning) -> Tuning:
    """A longer warm-up, towards smaller steps and longer trajectories."""
    return tuning._replace(
        chunks=jnp.zeros_like(tuning.chunks), caution=tuning.caution + 1, settled=jnp.array(False)
    )


def trajectory(tuning: Tuning, iteration: Array, max_steps: int) -> tuple[Array, Array]:
    """The angle and number of steps. They vary against resonance, alike in all chains."""
    length = tuning.length * (1 + _JITTER * (2 * (iteration * _GOLDEN % 1) - 1))
    steps = jnp.minimum(jnp.ceil(length / tuning.step), max_steps)
    return jnp.minimum(length / steps, tuning.step), steps.astype(jnp.int32)


def jump_is_due(atlas: Atlas, iteration: Array) -> Array:
    """Jump at every iteration between rival modes, and at every eighth if one dominates."""
    rate = jnp.clip(4 * jnp.sqrt(-jnp.expm1(atlas.log_weight[0])), 1 / 8, 1)
    return (atlas.count > 1) & (iteration * math.sqrt(2) % 1 < rate)


def adapt(tuning: Tuning, trace: Trace, least_chunks: int) -> Tuning:
    """Learn from one chunk. Warm-up lasts longer the more steps a trajectory needs."""
    position, gradient = (x.reshape(trace.mode.size, -1) for x in (trace.position, trace.gradient))
    mode, chunks = trace.mode.ravel(), tuning.chunks + 1

    # The harmonic mean lets one stuck chain shorten everyone's step.
    acceptance = 1 / jnp.mean(1 / (trace.acceptance.mean(1) + 0.01)) - 0.01
    rejection_wanted = 0.2 * 0.4**tuning.caution
    # The rejection rate grows with the square of the step.
    change = jnp.clip(jnp.sqrt(rejection_wanted / (1.001 - acceptance)), 0.4, 1.5)
    gain = jnp.where(acceptance < 0.4, 1.5, jnp.minimum(1, 2 / jnp.sqrt(chunks)))
    step = jnp.minimum(tuning.step * change**gain, _LARGEST_STEP)

    memory = 0.5 * (tuning.chunks + 4 * tuning.caution)  # in chunks; early ones fade
    atlas = refit(tuning.atlas, position, gradient, mode, 30 + memory * len(mode))
    variance = jnp.sum(atlas.root**2, -1)
    seen = jnp.mean((position - atlas.centre[mode]) ** 2 / variance[mode], 0)
    spread = (memory * tuning.spread + seen) / (memory + 1)

    needed = jnp.clip(2 * tuning.length / step, least_chunks, 24) * 2**tuning.caution
    on_target = acceptance > 1 - 1.6 * rejection_wanted
    settled = chunks >= jnp.where(on_target, needed, 2 * needed)
    return Tuning(atlas, step, spread, chunks, tuning.caution, settled)
