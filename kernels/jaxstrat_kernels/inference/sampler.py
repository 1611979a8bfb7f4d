"""Many chains, warmed up together and run until they reach a stated precision."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.control import when
from jaxstrat_kernels.inference import record, tuning
from jaxstrat_kernels.inference.atlas import MAX_LIVE, Atlas, from_modes, log_masses
from jaxstrat_kernels.inference.chains import Chains, Posterior, hopeless, posterior
from jaxstrat_kernels.inference.chunk import CHUNK, Chunk, Kernel, Lane, Shared
from jaxstrat_kernels.inference.hmc import DIVERGENT_SHARE
from jaxstrat_kernels.inference.modes import MAX_MODES, Modes
from jaxstrat_kernels.inference.record import Record
from jaxstrat_kernels.inference.tuning import Trace, Tuning
from jaxstrat_kernels.stage import State

_ESS_PER_WAIT = 300  # a run must be long beside its longest wait, or its ESS would not show it
_LEAST_YIELD = 0.4  # of rotations, in ESS per draw
# When tempering takes over:
_SLOW, _TRIAL = 1 / 20, 512  # a yield in ESS per draw, and the iterations that can show it
_MANY_STEPS, _GLANCE = 12, 6  # of a trajectory, and the chunks of warm-up that can show them
_LEFT_OUT = 0.01  # the weight of modes that get no chain


def _crowded(modes: Modes, atlas: Atlas) -> Array:
    """Whether modes that matter may get no chain: those listed, or those with no room to be."""
    left_out = 1 - jax.nn.softmax(log_masses(modes))[atlas.source].sum()
    overflowing = jnp.isfinite(modes.log_density).sum() == MAX_MODES
    return (left_out > _LEFT_OUT) | (overflowing & (atlas.live == MAX_LIVE))


@dataclass(frozen=True)
class Sampler(Chains):
    """A stage that follows `ModeSearch`. Its lanes are chains and its result is a `Posterior`."""

    kernel: Kernel
    least_warmup: int = 2  # chunks
    retries: int = 0  # how often a run that mixes badly may warm up again
    may_rotate: bool = False
    may_give_up: bool = False  # whether tempering follows
    often_skipped: bool = False
    label: ClassVar[str] = "Sampling"

    def init(self, key: Array, data: Any, earlier: Modes) -> State:
        starts, frame = self.target.starts(key, data)
        atlas, kept = from_modes(earlier, starts[0], frame), self.empty_record(key, data, earlier)
        first = tuning.start(atlas, 0.7 if self.kernel == "nuts" else 1.6)
        first = first._replace(settled=hopeless(earlier))
        shared = Shared(key, first, jnp.array(0), kept.thinning, kept.iterations)
        latents = self.target.latents(data) if self.kernel == "gibbs" else None
        position = self.first_positions(key, atlas)
        lanes = jax.vmap(Lane, (0, 0, None))(jnp.arange(self.chains), position, latents)
        done = self.may_give_up & _crowded(earlier, atlas)
        return State(lanes, shared, (earlier, kept), done, jnp.array(0.0))

    def work(self, lanes: Lane, shared: Shared, data: Any) -> tuple[Lane, Trace]:
        return Chunk(self.target, self.kernel, self.may_rotate, shared, data).run(lanes)

    def advance(self, state: State, worked: tuple[Lane, Trace], data: Any) -> State:
        (lanes, trace), (modes, kept), tuned = worked, state.record, state.shared.tuning
        budget, draws = self.budget(modes), trace._replace(mode=tuned.atlas.source[trace.mode])
        last = kept.spent + CHUNK >= budget
        kept = when(tuned.settled, lambda old: record.extend(old, draws, self.ess, last), kept)
        patience = self.may_rotate * self.ess / _ESS_PER_WAIT
        adapt = partial(
            tuning.adapt, trace=trace, least_chunks=self.least_warmup, patience=patience
        )
        tuned = when(~tuned.settled, adapt, tuned)

        precise, spent = kept.shortfall(self.ess) <= 1, kept.spent >= budget
        # Starting again must leave room for a longer run than the one that it drops.
        affordable = budget - kept.spent > kept.iterations
        give_up = self.may_give_up & affordable & self._losing(kept, tuned) & ~precise
        retry = (tuned.caution < self.retries) & affordable & self._troubled(kept, tuned) & ~give_up
        done = (precise | spent | give_up) & ~retry
        kept = when(record.is_full(kept) & ~done, record.thin, kept)
        if self.retries:
            kept, tuned = when(
                retry, lambda old: (self.restart(old[0]), tuning.begin_again(old[1])), (kept, tuned)
            )

        iteration = state.shared.iteration + CHUNK
        shared = Shared(state.shared.key, tuned, iteration, kept.thinning, kept.iterations)
        return State(lanes, shared, (modes, kept), done, self.progress(kept))

    def _troubled(self, kept: Record, tuned: Tuning) -> Array:
        """Slow mixing and divergences both call for smaller steps and longer trajectories."""
        shortfall = kept.shortfall(self.ess)
        slow = record.is_full(kept) & (kept.thinning >= 2) & (shortfall > 2)
        diverging = kept.divergences > 4 + DIVERGENT_SHARE * self.chains * kept.iterations
        sticky = tuned.rotating & (kept.least_yield < _LEAST_YIELD) & (shortfall > 1)
        return slow | diverging | sticky

    def _losing(self, kept: Record, tuned: Tuning) -> Array:
        """Whether a Gaussian for each mode, with jumps between them, is the wrong tool."""
        slow = self.is_slow(kept, _SLOW, _TRIAL)
        # Modes this far from Gaussian run into each other, and their borders stop trajectories.
        blurred = (tuned.atlas.live > 1) & (tuned.length > _MANY_STEPS * tuned.step)
        return (slow & ~tuned.rotating) | (blurred & (tuned.chunks >= _GLANCE))

    def finish(self, state: State, data: Any) -> Posterior:
        modes, kept = state.record
        found = posterior(modes, kept, self.ess)
        return found._replace(given_up=~found.precise & (kept.spent < self.budget(modes)))
