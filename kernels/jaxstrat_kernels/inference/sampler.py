"""Many chains, warmed up together and run until they reach a stated precision."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.control import select, when
from jaxstrat_kernels.inference import hmc, nuts, record, tuning
from jaxstrat_kernels.inference.atlas import from_modes, log_masses
from jaxstrat_kernels.inference.diagnostics import SUPERCHAINS
from jaxstrat_kernels.inference.modes import Modes
from jaxstrat_kernels.inference.record import Record
from jaxstrat_kernels.inference.tuning import Trace, Tuning
from jaxstrat_kernels.random import generator, offset_key
from jaxstrat_kernels.stage import State

CHUNK = 32  # iterations


class Lane(NamedTuple):
    number: Array
    position: Array
    log_density: Array
    gradient: Array


class Shared(NamedTuple):
    key: Array
    tuning: Tuning
    iteration: Array  # of each chain, warm-up included
    keep_every: Array
    since_warmup: Array


class Posterior(NamedTuple):
    modes: Modes
    weights: Array  # of each slot of `modes`
    record: Record
    precise: Array  # whether the stopping rule was met


@dataclass(frozen=True)
class Sampler:
    """A stage that follows `ModeSearch`. Its lanes are chains and its result is a `Posterior`."""

    target: Any  # a `Target`; for Gibbs it also has `sweep(key, position, data)`
    kernel: Literal["hmc", "nuts", "gibbs"]
    chains: int
    ess: int
    max_iterations: int  # of each chain after warm-up
    least_warmup: int = 2  # chunks
    retries: int = 0  # how often a run that mixes badly may warm up again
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
        # At a density of -inf, a chain accepts the first point that it evaluates.
        lanes = Lane(number, position, jnp.full(self.chains, -jnp.inf), jnp.zeros_like(position))

        capacity = CHUNK * math.ceil(
            max(3 * self.ess / self.chains, 4 * self._least_iterations) / CHUNK
        )
        reported = jax.eval_shape(self.target.report, starts[0], data, key).size
        kept = self._empty(jnp.zeros((capacity, self.chains, reported)), len(atlas.centre))
        first = tuning.start(atlas, 0.7 if self.kernel == "nuts" else 1.6)
        shared = Shared(key, first, jnp.array(0), kept.thinning, kept.iterations)
        return State(lanes, shared, (earlier, kept), jnp.array(False), jnp.array(0.0))

    def work(self, lanes: Lane, shared: Shared, data: Any) -> tuple[Lane, Trace]:
        return jax.vmap(partial(self._run_chain, shared, data))(lanes)

    def _run_chain(self, shared: Shared, data: Any, lane: Lane) -> tuple[Lane, Trace]:
        key = offset_key(shared.key, lane.number, 4 * shared.iteration)
        size = len(lane.position)
        # One call draws the whole chunk's numbers: each use of the generator is slow to compile.
        uniform = jax.random.uniform(generator(key), (CHUNK, size + 7), jnp.float32, minval=2**-25)
        momenta = math.sqrt(2) * lax.erf_inv(2 * uniform[:, :size] - 1)

        def iterate(chain: hmc.Chain, inputs: tuple[Array, ...]) -> tuple[hmc.Chain, Trace]:
            offset, momentum, dice = inputs
            iteration = shared.iteration + offset
            move_key, report_key = (offset_key(key, 0, 2 * offset + k) for k in (1, 2))
            chain, outcome = self._transition(
                shared.tuning, data, iteration, move_key, momentum.astype(float), dice, chain
            )
            kept = shared.tuning.settled & ((shared.since_warmup + offset) % shared.keep_every == 0)
            report = jax.jit(lambda: self.target.report(chain.position, data, report_key))
            values = lax.cond(kept, report, lambda: jnp.zeros_like(jax.eval_shape(report)))
            mode = hmc.pick(dice[-1], jnp.exp(chain.log_belonging))
            return chain, Trace(chain.position, chain.gradient, mode, *outcome, values)

        chain = hmc.place(shared.tuning.atlas, *lane[1:])
        chain, trace = lax.scan(iterate, chain, (jnp.arange(CHUNK), momenta, uniform[:, size:]))
        return Lane(lane.number, *chain[:3]), trace

    def _transition(
        self,
        tuned: Tuning,
        data: Any,
        iteration: Array,
        key: Array,
        momentum: Array,
        dice: Array,
        chain: hmc.Chain,
    ) -> tuple[hmc.Chain, hmc.Outcome]:
        """The kernel's own move, and a jump between modes if one is due."""
        atlas, log_density = tuned.atlas, partial(self.target.log_density, data=data)
        outcome = hmc.Outcome(jnp.array(0.0), jnp.array(False))
        if self.kernel == "gibbs":
            position = self.target.sweep(key, chain.position, data)
            chain = hmc.place(atlas, position, *log_density(position))
        # The very first move stays in place, and so evaluates the chain's start.
        angle, steps = tuning.trajectory(tuned, iteration)
        angle, steps = jnp.where(iteration == 0, 0, angle), jnp.where(iteration == 0, 1, steps)

        def metropolis(jump: Array, carry: Any) -> tuple[hmc.Chain, hmc.Outcome]:
            own = hmc.Dice(momentum, *lax.dynamic_slice_in_dim(dice, 3 * jump, 3))
            moved, outcome = hmc.move(log_density, atlas, own, carry[0], angle, steps, jump == 1)
            return moved, select(jump == 1, carry[1], outcome)

        # Looping over the trajectory and the jump compiles the model once for both.
        first = jnp.minimum(iteration, int(self.kernel == "nuts"))
        stop = 1 + tuning.jump_is_due(atlas, iteration)
        chain, outcome = lax.fori_loop(first, stop, metropolis, (chain, outcome))
        if self.kernel == "nuts":
            return nuts.move(log_density, atlas, key, chain, tuned.step)
        return chain, outcome

    def advance(self, state: State, worked: tuple[Lane, Trace], data: Any) -> State:
        (lanes, trace), (modes, kept), tuned = worked, state.record, state.shared.tuning
        last = kept.iterations + CHUNK >= self.max_iterations
        kept = when(tuned.settled, lambda old: record.extend(old, trace, self.ess, last), kept)
        tuned = when(~tuned.settled, lambda old: tuning.adapt(old, trace, self.least_warmup), tuned)

        precise = kept.shortfall(self.ess) <= 1
        spent = kept.iterations >= self.max_iterations
        # Slow mixing and divergences both call for smaller steps and longer trajectories.
        slow = record.is_full(kept) & (kept.thinning >= 2) & (kept.shortfall(self.ess) > 2)
        diverging = kept.divergences > 4 + 0.002 * self.chains * kept.iterations
        retry = (tuned.caution < self.retries) & (slow | diverging) & ~spent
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
