"""Many chains, warmed up together and run until they reach a stated precision."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.control import select, when
from jaxstrat_kernels.inference import hmc, nuts, record, rotation, tuning
from jaxstrat_kernels.inference.atlas import from_modes, log_masses
from jaxstrat_kernels.inference.diagnostics import SUPERCHAINS
from jaxstrat_kernels.inference.modes import Modes
from jaxstrat_kernels.inference.record import Record
from jaxstrat_kernels.inference.tuning import Trace, Tuning
from jaxstrat_kernels.random import generator, offset_key
from jaxstrat_kernels.stage import State

CHUNK = 32  # iterations
_TRAJECTORIES = 2  # among a chunk's rotations, to free a chain from a tail and to jump modes
_ESS_PER_WAIT = 300  # a run must be long beside its longest wait, or its ESS would not show it
_LEAST_YIELD = 0.4  # of rotations, in ESS per draw


class Lane(NamedTuple):
    number: Array
    position: Array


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


def _hopeless(modes: Modes) -> Array:
    return ~jnp.isfinite(modes.log_density).any()


def _put(rows: Array, number: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(rows, row, number, 0)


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
        lanes = Lane(number, position)
        return State(lanes, shared, (earlier, kept), jnp.array(False), jnp.array(0.0))

    def work(self, lanes: Lane, shared: Shared, data: Any) -> tuple[Lane, Trace]:
        return jax.vmap(partial(self._run_chain, shared, data))(lanes)

    def _run_chain(self, shared: Shared, data: Any, lane: Lane) -> tuple[Lane, Trace]:
        key = offset_key(shared.key, lane.number, 4 * shared.iteration)
        size, tuned = len(lane.position), shared.tuning
        # One call draws the whole chunk's numbers: each use of the generator is slow to compile.
        uniform = jax.random.uniform(generator(key), (CHUNK, size + 7), jnp.float32, minval=2**-25)
        momenta = (math.sqrt(2) * lax.erf_inv(2 * uniform[:, :size] - 1)).astype(float)
        dice = uniform[:, size:]

        def iterate(offset: Array, carry: tuple[hmc.Chain, Trace]) -> tuple[hmc.Chain, Trace]:
            chain, outcome = self._transition(
                tuned,
                data,
                shared.iteration + offset,
                offset_key(key, 0, 2 * offset + 1),
                momenta[offset],
                dice[offset],
                carry[0],
            )
            mode = hmc.pick(dice[offset, -1], jnp.exp(chain.log_belonging))
            entry = Trace(*chain[:3], mode, *outcome)
            return chain, jax.tree.map(lambda all, one: _put(all, offset, one), carry[1], entry)

        chain = hmc.place(tuned.atlas, lane.position, jnp.array(-jnp.inf), 0 * lane.position)
        blank = Trace(*chain[:3], jnp.int32(0), jnp.array(0.0), jnp.array(False))
        trace = jax.tree.map(lambda one: jnp.zeros((CHUNK, *one.shape), one.dtype), blank)
        first_rotation = jnp.where(tuned.rotating, _TRAJECTORIES, CHUNK)
        chain, trace = lax.fori_loop(0, first_rotation, iterate, (chain, trace))
        if self.may_rotate:
            trace = self._rotate(tuned, data, momenta, dice[:, 0], first_rotation, chain, trace)
        reports = self._report(shared, data, key, trace.position)
        return Lane(lane.number, trace.position[-1]), trace._replace(report=reports)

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
        if self.kernel == "gibbs":
            position = self.target.sweep(key, chain.position, data)
            chain = hmc.place(atlas, position, jnp.array(-jnp.inf), chain.gradient)
        angle, steps = tuning.trajectory(tuned, iteration)

        # One loop over three moves compiles the model once. The first stays in place, and so
        # evaluates a chain whose density is given as -inf. Then come the trajectory and the jump.
        def metropolis(number: Array, carry: Any) -> tuple[hmc.Chain, hmc.Outcome]:
            jump, travel = number == 2, (number == 1) & (self.kernel != "nuts")
            own = hmc.Dice(momentum, *lax.dynamic_slice_in_dim(dice, 3 * jump, 3))
            path = jnp.where(travel, angle, 0), jnp.where(travel, steps, 1)
            moved, outcome = hmc.move(log_density, atlas, own, carry[0], *path, jump)
            return moved, select(travel, outcome, carry[1])

        evaluated = (iteration % CHUNK > 0) & (self.kernel != "gibbs")
        first = evaluated.astype(int) + (self.kernel == "nuts")
        stop = 2 + (tuning.jump_is_due(atlas, iteration) | (tuned.rotating & (atlas.live > 1)))
        outcome = hmc.Outcome(jnp.array(0.0), jnp.array(False))
        chain, outcome = lax.fori_loop(first, stop, metropolis, (chain, outcome))
        if self.kernel == "nuts":
            return nuts.move(log_density, atlas, key, chain, tuned.step)
        return chain, outcome

    def _rotate(
        self,
        tuned: Tuning,
        data: Any,
        momenta: Array,
        thresholds: Array,
        first: Array,
        chain: hmc.Chain,
        trace: Trace,
    ) -> Trace:
        """Fill the chunk's positions from `first` onwards."""
        atlas, log_thresholds = tuned.atlas, jnp.log(thresholds)

        def log_density(position: Array) -> Array:
            return self.target.log_density(position, data)[0]

        def iterate(offset: Array, carry: tuple[rotation.Point, Array]) -> Any:
            dice = momenta[offset], log_thresholds[offset]
            moved = rotation.move(log_density, atlas, *dice, carry[0], tuned.turn)
            return moved, _put(carry[1], offset, moved.whitened)

        start = rotation.point(atlas, chain.position, chain.log_density)
        _, path = lax.fori_loop(first, CHUNK, iterate, (start, jnp.zeros_like(momenta)))
        rotated = jnp.arange(CHUNK) >= first
        return trace._replace(
            position=jnp.where(rotated[:, None], rotation.position_of(atlas, path), trace.position),
            mode=jnp.where(rotated, trace.mode[first - 1], trace.mode),
        )

    def _report(self, shared: Shared, data: Any, key: Array, positions: Array) -> Array:
        """The reported quantities at the iterations that will be kept, and zeros at the others."""
        first, stride = -shared.since_warmup % shared.keep_every, shared.keep_every

        @jax.jit
        def report(offset: Array) -> Array:
            return self.target.report(positions[offset], data, offset_key(key, 0, 2 * offset + 2))

        def fill(number: Array, reports: Array) -> Array:
            return _put(reports, first + number * stride, report(first + number * stride))

        count = jnp.where(shared.tuning.settled, (CHUNK - first + stride - 1) // stride, 0)
        return lax.fori_loop(0, count, fill, jnp.zeros((CHUNK, report.eval_shape(first).size)))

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
