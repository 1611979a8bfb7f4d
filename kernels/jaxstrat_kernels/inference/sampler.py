"""Many chains, warmed up together and run until they reach a stated precision."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.control import when
from jaxstrat_kernels.inference import record, tuning
from jaxstrat_kernels.inference.atlas import Atlas, from_modes, log_masses
from jaxstrat_kernels.inference.chunk import CHUNK, Chunk, Kernel, Lane, Shared
from jaxstrat_kernels.inference.diagnostics import SUPERCHAINS
from jaxstrat_kernels.inference.modes import Modes
from jaxstrat_kernels.inference.record import Record
from jaxstrat_kernels.inference.tuning import Trace, Tuning
from jaxstrat_kernels.random import generator, offset_key
from jaxstrat_kernels.stage import State

_ESS_PER_WAIT = 300  # a run must be long beside its longest wait, or its ESS would not show it
_LEAST_YIELD = 0.4  # of rotations, in ESS per draw
_ESS_FOR_R_HAT = 1000  # about what an R-hat of 1.01 takes, however little ESS is asked for
# Tempering takes over from a run with a yield below `_SLOW`, from one whose trajectories need
# `_MANY_STEPS` after a `_GLANCE` of warm-up, and if modes of weight `_LEFT_OUT` get no chain.
_SLOW, _MANY_STEPS, _GLANCE, _LEFT_OUT = 1 / 20, 12, 6, 0.01


class Posterior(NamedTuple):
    modes: Modes
    weights: Array  # of each slot of `modes`
    record: Record
    precise: Array  # whether the stopping rule was met
    given_up: Array  # whether plain chains made way for tempering
    rungs: Array  # of the tempering ladder; 1 without one


def hopeless(modes: Modes) -> Array:
    return ~jnp.isfinite(modes.log_density).any()


def posterior(modes: Modes, kept: Record, ess: int, rungs: Array | int = 1) -> Posterior:
    # A mode that no chain visited is too light to count, and keeps Laplace's weight.
    laplace, draws = jnp.nan_to_num(jax.nn.softmax(log_masses(modes))), kept.visits.sum()
    weights = jnp.where(kept.visits > 0, kept.visits / draws, jnp.minimum(laplace, 1 / draws))
    precise, no = kept.shortfall(ess) <= 1, jnp.array(False)
    return Posterior(modes, weights / weights.sum(), kept, precise, no, jnp.asarray(rungs, int))


@dataclass(frozen=True)
class Chains:
    """What the sampling stages share: where chains start, what they keep and when they stop."""

    target: Any
    chains: int
    ess: int
    max_iterations: int  # of each chain after warm-up

    @property
    def _least_iterations(self) -> int:
        return 4 * CHUNK if self.chains <= SUPERCHAINS else CHUNK

    @property
    def _first_check(self) -> int:
        return max(self._least_iterations, int(0.6 * self.ess / self.chains))

    def empty_record(self, key: Array, data: Any, modes: Modes) -> Record:
        capacity = CHUNK * math.ceil(
            max(3 * self.ess / self.chains, 4 * self._least_iterations) / CHUNK
        )
        reported = jax.eval_shape(self.target.report, modes.position[0], data, key).size
        draws = jnp.zeros((reported, capacity, self.chains))
        return record.empty(draws, len(modes.status), self._first_check)

    def restart(self, kept: Record) -> Record:
        """Drop the draws. They still count against the budget."""
        empty = record.empty(kept.draws, len(kept.visits), self._first_check)
        return empty._replace(spent=kept.spent)

    def first_positions(self, key: Array, atlas: Atlas) -> Array:
        """Superchains start apart, in different modes, so that R-hat can see a failure to mix."""
        superchain, shape = jnp.arange(self.chains) % SUPERCHAINS, atlas.centre.shape[1:]
        own = generator(offset_key(key, 0, -1))
        noise = jax.random.normal(own, (SUPERCHAINS, *shape), jnp.float32)[superchain]
        mode = superchain % atlas.live
        return atlas.centre[mode] + jnp.einsum("cij,cj->ci", atlas.root[mode], noise)

    def budget(self, modes: Modes) -> Array:
        return jnp.where(hopeless(modes), 1, self.max_iterations)

    def forecast(self, kept: Record) -> Array:
        """How many iterations the whole run will need, going by its last diagnosis."""
        return jnp.where(kept.checked > 0, kept.checked * kept.shortfall(self.ess), 0)

    def iterations_at(self, ess_per_draw: float) -> float:
        """How many iterations a run with this yield needs."""
        return max(self.ess, _ESS_FOR_R_HAT) / ess_per_draw / self.chains

    def progress(self, kept: Record) -> Array:
        goal = jnp.maximum(kept.next_check, self.ess / self.chains)
        return (kept.iterations / jnp.maximum(goal, self.forecast(kept))).astype(float)


@dataclass(frozen=True)
class Sampler(Chains):
    """A stage that follows `ModeSearch`. Its lanes are chains and its result is a `Posterior`."""

    kernel: Kernel
    least_warmup: int = 2  # chunks
    retries: int = 0  # how often a run that mixes badly may warm up again
    may_rotate: bool = False
    may_give_up: bool = False  # whether tempering follows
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
        left_out = 1 - jax.nn.softmax(log_masses(earlier))[atlas.source].sum()
        done = self.may_give_up & (left_out > _LEFT_OUT)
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
        diverging = kept.divergences > 4 + 0.002 * self.chains * kept.iterations
        sticky = tuned.rotating & (kept.least_yield < _LEAST_YIELD) & (shortfall > 1)
        return slow | diverging | sticky

    def _losing(self, kept: Record, tuned: Tuning) -> Array:
        """Whether a Gaussian for each mode, with jumps between them, is the wrong tool."""
        slow = self.forecast(kept) > self.iterations_at(_SLOW)
        # Modes this far from Gaussian run into each other, and their borders stop trajectories.
        blurred = (tuned.atlas.live > 1) & (tuned.length > _MANY_STEPS * tuned.step)
        return (slow & ~tuned.rotating) | (blurred & (tuned.chunks >= _GLANCE))

    def finish(self, state: State, data: Any) -> Posterior:
        modes, kept = state.record
        found = posterior(modes, kept, self.ess)
        return found._replace(given_up=~found.precise & (kept.spent < self.budget(modes)))
