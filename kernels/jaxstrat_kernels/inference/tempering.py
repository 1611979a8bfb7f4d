"""Parallel tempering, for posteriors that defeat a Gaussian for each mode.

Each rung has one Gaussian, so that trajectories pass freely between modes that overlap. A draw
costs a trajectory on every rung, so the ladder is lengthened only while the chains stay apart.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.control import when
from jaxstrat_kernels.inference import ladder, record
from jaxstrat_kernels.inference.atlas import from_modes, heaviest, refit
from jaxstrat_kernels.inference.chains import Chains, Posterior, hopeless, posterior
from jaxstrat_kernels.inference.chunk import CHUNK
from jaxstrat_kernels.inference.exchange import Exchange, Lane, Shared, Worked, evaluate
from jaxstrat_kernels.inference.ladder import MAX_RUNGS
from jaxstrat_kernels.inference.modes import MAX_MODES, Modes
from jaxstrat_kernels.inference.record import Record
from jaxstrat_kernels.random import offset_key
from jaxstrat_kernels.stage import Fallback, State

_WARMUP = 16  # chunks
_FIRST_LADDER = 4  # rungs; it then doubles
_LEAST_YIELD = 1 / 150  # in ESS per draw, below which more rungs should repay their cost
_TRIAL = 2048  # iterations
_LEAST_KEPT = 256  # of each chain, if the budget allows
_MOST_THINNING = 8  # to begin with


@dataclass(frozen=True)
class Tempering(Chains):
    """A stage that follows `ModeSearch`. Its lanes are ladders and its result is a `Posterior`.

    An iteration on each rung counts against `max_iterations`.
    """

    rungs: int = 8  # to begin with
    label: ClassVar[str] = "Tempering"

    def init(self, key: Array, data: Any, earlier: Any) -> State:
        return self._begin(key, data, earlier, self.empty_record(key, data, earlier))

    def _begin(self, key: Array, data: Any, modes: Modes, kept: Record) -> State:
        starts, frame = self.target.starts(key, data)
        atlas = from_modes(modes, starts[0], frame, MAX_MODES)
        points = jax.vmap(lambda position: ladder.stack(evaluate(self.target, position, data)))(
            self.first_positions(key, atlas)
        )
        rungs = ladder.start(heaviest(atlas), self.rungs)
        zero = jnp.array(0)
        shared = Shared(key, rungs, atlas, hopeless(modes), zero, kept.thinning, kept.iterations)
        lanes = Lane(jnp.arange(self.chains), points)
        return State(lanes, shared, (modes, kept), jnp.array(False), jnp.array(0.0))

    def work(self, lanes: Lane, shared: Shared, data: Any) -> Worked:
        return Exchange(self.target, shared, data).run(lanes)

    def advance(self, state: State, worked: Worked, data: Any) -> State:
        (modes, kept), shared = state.record, state.shared
        rungs, budget = shared.ladder.rungs, self.budget(modes)
        shared, kept = self._absorb(worked, shared, kept, (budget - kept.spent) // rungs)

        done = (kept.shortfall(self.ess) <= 1) | (kept.spent >= budget)
        longer = jnp.clip(2 * rungs, _FIRST_LADDER, MAX_RUNGS)
        # Starting again must leave room for a longer run than the one that it drops.
        affordable = budget - kept.spent >= longer * kept.iterations
        lengthen = self.is_slow(kept, _LEAST_YIELD, _TRIAL) & affordable & (longer > rungs) & ~done
        lanes, shared, kept = when(
            lengthen, partial(self._lengthen, longer), (worked.lanes, shared, kept)
        )
        kept = when(record.is_full(kept) & ~done, record.thin, kept)
        shared = shared._replace(
            iteration=shared.iteration + CHUNK,
            keep_every=kept.thinning,
            since_warmup=kept.iterations,
        )
        return State(lanes, shared, (modes, kept), done, self.progress(kept))

    def _absorb(
        self, worked: Worked, old: Shared, kept: Record, left: Array
    ) -> tuple[Shared, Record]:
        """Keep a chunk, or warm up on it. The budget had `left` iterations before it."""
        draws = worked.draws._replace(mode=old.modes.source[worked.draws.mode])
        last, cost = left <= CHUNK, old.ladder.rungs
        kept = when(old.settled, lambda own: record.extend(own, draws, self.ess, last, cost), kept)
        new = when(~old.settled, partial(_adapt, worked), old)
        new = new._replace(ladder=ladder.heed(new.ladder, draws.diverged & old.settled))
        stride = jnp.where(new.settled & ~old.settled, _stride(new, left), 1)
        return new, record.spaced(kept, stride)

    def _lengthen(self, rungs: Array, old: tuple[Lane, Shared, Record]) -> Any:
        lanes, shared, kept = old
        longer, source = ladder.lengthen(shared.ladder, rungs)
        points = jax.tree.map(lambda leaf: leaf[:, source], lanes.points)
        shared = shared._replace(ladder=longer, settled=jnp.array(False))
        return lanes._replace(points=points), shared, self.restart(kept)

    def finish(self, state: State, data: Any) -> Posterior:
        modes, kept = state.record
        return posterior(modes, kept, self.ess, state.shared.ladder.rungs)


@dataclass(frozen=True)
class Rescue(Tempering, Fallback):
    """Tempering for the data sets that a `Sampler` gave up, within what is left of the budget."""

    rungs: int = 1

    def wanted(self, earlier: Posterior) -> Array:
        return earlier.given_up

    def init(self, key: Array, data: Any, earlier: Any) -> State:
        kept = self.restart(earlier.record)
        return self._begin(offset_key(key, 0, 2**31), data, earlier.modes, kept)

    def finish(self, state: State, data: Any) -> Posterior:
        return super().finish(state, data)._replace(given_up=jnp.array(True))


def _adapt(worked: Worked, shared: Shared) -> Shared:
    rungs = ladder.adapt(shared.ladder, worked.rungs, worked.rejection.mean(0))
    chunks, draws = rungs.tuning.chunks[0], worked.draws
    position, gradient = (x.reshape(draws.mode.size, -1) for x in (draws.position, draws.gradient))
    trust = 30 + 0.5 * (chunks - 1) * draws.mode.size
    fit = partial(refit, position=position, gradient=gradient, mode=draws.mode.ravel(), trust=trust)
    # Without jumps they only divide overlapping modes, whose borders must not move with the seed.
    modes = when(rungs.rungs > 1, fit, shared.modes)
    return shared._replace(ladder=rungs, modes=modes, settled=rungs.age >= _WARMUP)


def _stride(shared: Shared, left: Array) -> Array:
    """How far apart to keep draws, of `left` at most. A report can cost several trajectories.

    The further a posterior spreads beyond its Gaussian, the more alike its successive draws are.
    """
    stride = jnp.minimum(shared.ladder.tuning.spread[0].max() * 1.5 - 1, left / _LEAST_KEPT)
    return 2 ** jnp.log2(jnp.clip(stride, 1, _MOST_THINNING)).astype(int)
