"""The rungs of parallel tempering, and how they are spaced, warmed up and added to.

A rung samples prior * likelihood ** power. The first has a power of 1, and so is the posterior.
"""

import math
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.inference import hmc, tuning
from jaxstrat_kernels.inference.atlas import Atlas
from jaxstrat_kernels.inference.tuning import Trace, Tuning

Tree = TypeVar("Tree")
MAX_RUNGS = 16
_SWAP_REJECTION = 0.6
_WIDEST_GAP = 3.0
_IDLE = 0.1  # rungs that reject fewer swaps than this across the widest gap are both the prior
# The first rung's step is cut whenever divergences get `_STRAIN` ahead of the rate allowed.
_CUT, _STRAIN, _MOST_CUTS = 0.85, 6, 8


class Ladder(NamedTuple):
    """Only the first `rungs` slots are in use, and only they cost any time."""

    rungs: Array
    gaps: Array  # between the log powers of each rung and the next
    rejection: Array  # of swaps across each gap, in the last chunk
    tuning: Tuning  # of each rung, with one Gaussian for all its modes
    age: Array  # chunks of warm-up at this length
    strain: Array
    cuts: Array

    @property
    def powers(self) -> Array:
        return jnp.exp(self.gaps - jnp.cumsum(self.gaps))


def start(gaussian: Atlas, rungs: int) -> Ladder:
    size = gaussian.centre.shape[1]
    # A Gaussian posterior rejects half its swaps across this gap.
    gaps = jnp.full(MAX_RUNGS, 1.35 / math.sqrt(size))
    tuned, zero = stack(tuning.start(gaussian, 0.3)), jnp.array(0)
    return Ladder(jnp.array(rungs), gaps, jnp.zeros(MAX_RUNGS), tuned, zero, jnp.array(0.0), zero)


def stack(one: Tree) -> Tree:
    """A copy for each slot."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (MAX_RUNGS, *leaf.shape)), one)


def at(stacked: Tree, rung: Array | int) -> Tree:
    return jax.tree.map(lambda leaf: leaf[rung], stacked)


def put(stacked: Tree, rung: Array | int, one: Tree) -> Tree:
    return jax.tree.map(lambda leaf, own: leaf.at[rung].set(own), stacked, one)


def adapt(ladder: Ladder, trace: Trace, rejection: Array) -> Ladder:
    """Learn from one chunk, whose trace is shaped (chain, rung, iteration, ...).

    Equal rejection at every gap carries states fastest from end to end (Syed and others 2022).
    """

    def adapt_rung(rung: Array, tuned: Tuning) -> Tuning:
        own = jax.tree.map(lambda leaf: leaf[:, rung], trace)
        return put(tuned, rung, tuning.adapt(at(tuned, rung), own, 0, 0))

    tuned = lax.fori_loop(0, ladder.rungs, adapt_rung, ladder.tuning)
    gain = jnp.minimum(1, 2 / (ladder.age + 1))
    factor = jnp.clip(_SWAP_REJECTION / rejection, 0.5, 2) ** gain
    in_use = jnp.arange(MAX_RUNGS) < ladder.rungs - 1
    gaps = jnp.where(in_use, jnp.minimum(ladder.gaps * factor, _WIDEST_GAP), ladder.gaps)
    idle = in_use & (ladder.gaps == _WIDEST_GAP) & (rejection < _IDLE)
    rungs = jnp.where(idle.any(), jnp.argmax(idle) + 2, ladder.rungs)
    rungs = rungs.astype(ladder.rungs.dtype)
    return ladder._replace(
        rungs=rungs, gaps=gaps, rejection=rejection, tuning=tuned, age=ladder.age + 1
    )


def heed(ladder: Ladder, diverged: Array) -> Ladder:
    """Shorten the first rung's step, which warm-up may have fitted to the wide parts alone.

    That happens only a few times, so the draws before and after can be pooled.
    """
    strain = jnp.maximum(ladder.strain + diverged.sum() - hmc.DIVERGENT_SHARE * diverged.size, 0)
    cut = (strain > _STRAIN) & (ladder.cuts < _MOST_CUTS)
    step = ladder.tuning.step.at[0].multiply(jnp.where(cut, _CUT, 1))
    tuned, cuts = ladder.tuning._replace(step=step), ladder.cuts + cut
    return ladder._replace(tuning=tuned, strain=jnp.where(cut, 0, strain), cuts=cuts)


def lengthen(ladder: Ladder, rungs: Array) -> tuple[Ladder, Array]:
    """New rungs begin as copies of the last. Also returns the rung that each slot copies."""
    source, zero = jnp.minimum(jnp.arange(MAX_RUNGS), ladder.rungs - 1), jnp.zeros_like(ladder.age)
    gaps = ladder.gaps[jnp.minimum(source, jnp.maximum(ladder.rungs - 2, 0))]
    tuned = at(ladder.tuning, source)
    return ladder._replace(rungs=rungs, gaps=gaps, tuning=tuned, age=zero, cuts=zero), source
