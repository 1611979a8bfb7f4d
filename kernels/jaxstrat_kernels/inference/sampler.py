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
from jaxstrat_kernels.inference.atlas import from_modes, log_masses
from jaxstrat_kernels.inference.chunk import CHUNK, Chunk, Kernel, Lane, Shared
from jaxstrat_kernels.inference.diagnostics import SUPERCHAINS
from jaxstrat_kernels.inference.modes import Modes
from jaxstrat_kernels.inference.record import Record
from jaxstrat_kernels.inference.tuning import Trace
from jaxstrat_kernels.random import generator, offset_key
from jaxstrat_kernels.stage import State

_ESS_PER_WAIT = 300  # a run must be long beside its longest wait, or its ESS would not show it
_LEAST_YIELD = 0.4  # of rotations, in ESS per draw


class Posterior(NamedTuple):
    modes: Modes
    weights: Array  # of each slot of `modes`
    record: Record
    precise: Array  # whether the stopping rule was met


def _hopeless(modes: Modes) -> Array:
    return ~jnp.isfinite(modes.log_density).any()


@dataclass(frozen=True)
class Sampler:
    """A stage that follows `ModeSearch`. Its lanes are chains and its result is a `Posterior`."""

    target: Any
    kernel: Kernel
    chains: int
    ess: int
    max_iterations: int  # of each chain after warm-up
    least_warmup: int = 2  # chunks
    retries: int = 0  # how often a run that mixes badly may warm up again
    may_rotate: bool = False
    label: ClassVar[str] = "Sampling"

    @property
    def _least_iterations(self) -> int:
        return 4 * CHUNK if self.chains <= SUPERCHAINS else CHUNK

    def _empty(self, draws: Array, modes: int) -> Record:
        first_check = max(self._least_iterations, int(0.6 * self.ess / self.chains))
        return record.empty(draws, modes, first_check)

    def init(self, key: Array, data: Any, earlier: Modes) -> State:
        starts, frame = self.target.starts(key, data)
        atlas = from_modes(earlier, starts[0], frame)
        # Superchains start apart, in different modes, so that R-hat can see a failure to mix.
        number = jnp.arange(self.chains)
        superchain = number % SUPERCHAINS
        noise = jax.random.normal(
            generator(offset_key(key, 0, -1)), (SUPERCHAINS, len(frame)), jnp.float32
        )
        mode = superchain % atlas.live
        position = atlas.centre[mode] + jnp.einsum(
            "cij,cj->ci", atlas.root[mode], noise[superchain]
        )
        capacity = CHUNK * math.ceil(
            max(3 * self.ess / self.chains, 4 * self._least_iterations) / CHUNK
        )
        reported = jax.eval_shape(self.target.report, starts[0], data, key).size
        kept = self._empty(jnp.zeros((reported, capacity, self.chains)), len(atlas.centre))
        first = tuning.start(atlas, 0.7 if self.kernel == "nuts" else 1.6)
        first = first._replace(settled=_hopeless(earlier))
        shared = Shared(key, first, jnp.array(0), kept.thinning, kept.iterations)
        latents = self.target.latents(data) if self.kernel == "gibbs" else None
        lanes = jax.vmap(Lane, (0, 0, None))(number, position, latents)
        return State(lanes, shared, (earlier, kept), jnp.array(False), jnp.array(0.0))

    def work(self, lanes: Lane, shared: Shared, data: Any) -> tuple[Lane, Trace]:
        return Chunk(self.target, self.kernel, self.may_rotate, shared, data).run(lanes)

    def advance(self, state: State, worked: tuple[Lane, Trace], data: Any) -> State:
        (lanes, trace), (modes, kept), tuned = worked, state.record, state.shared.tuning
        budget = jnp.where(_hopeless(modes), 1, self.max_iterations)
        last = kept.iterations + CHUNK >= budget
        kept = when(tuned.settled, lambda old: record.extend(old, trace, self.ess, last), kept)
        patience = self.may_rotate * self.ess / _ESS_PER_WAIT
        adapt = partial(
            tuning.adapt, trace=trace, least_chunks=self.least_warmup, patience=patience
        )
        tuned = when(~tuned.settled, adapt, tuned)

        precise = kept.shortfall(self.ess) <= 1
        spent = kept.iterations >= budget
        # Slow mixing and divergences both call for smaller steps and longer trajectories.
        slow = record.is_full(kept) & (kept.thinning >= 2) & (kept.shortfall(self.ess) > 2)
        diverging = kept.divergences > 4 + 0.002 * self.chains * kept.iterations
        sticky = tuned.rotating & (kept.least_yield < _LEAST_YIELD) & ~precise
        retry = (tuned.caution < self.retries) & (slow | diverging | sticky) & ~spent
        done = (precise | spent) & ~retry
        kept = when(record.is_full(kept) & ~done, record.thin, kept)
        if self.retries:
            kept, tuned = when(
                retry,
                lambda old: (
                    self._empty(old[0].draws, len(kept.visits)),
                    tuning.begin_again(old[1]),
                ),
                (kept, tuned),
            )

        iteration = state.shared.iteration + CHUNK
        shared = Shared(state.shared.key, tuned, iteration, kept.thinning, kept.iterations)
        progress = kept.iterations / jnp.maximum(kept.next_check, self.ess / self.chains)
        return State(lanes, shared, (modes, kept), done, progress.astype(float))

    def finish(self, state: State, data: Any) -> Posterior:
        (modes, kept), atlas = state.record, state.shared.tuning.atlas
        # A mode that no chain visited is too light to count, and keeps Laplace's weight.
        laplace = jnp.nan_to_num(jax.nn.softmax(log_masses(modes)))
        visited = jnp.zeros_like(laplace).at[atlas.source].set(kept.visits / kept.visits.sum())
        weights = jnp.where(visited > 0, visited, jnp.minimum(laplace, 1 / kept.visits.sum()))
        return Posterior(modes, weights / weights.sum(), kept, kept.shortfall(self.ess) <= 1)
