"""A fixed number of iterations of several chains, which all keep in step."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.control import select
from jaxstrat_kernels.inference import hmc, nuts, rotation, tuning
from jaxstrat_kernels.inference.tuning import Trace, Tuning
from jaxstrat_kernels.random import generator, offset_key

Kernel = Literal["hmc", "nuts", "gibbs"]
CHUNK = 32  # iterations
_TRAJECTORIES = 2  # that begin a chunk of rotations, to free any chain that is held in a tail


class Lane(NamedTuple):
    number: Array
    position: Array
    latents: Any = None


class Shared(NamedTuple):
    key: Array
    tuning: Tuning
    iteration: Array  # of each chain, warm-up included
    keep_every: Array
    since_warmup: Array


@dataclass(frozen=True)
class Chunk:
    """Arrays here are shaped (iteration, chain, ...).

    `vmap` goes inside the loops. Outside, it would turn each write to a buffer into a scatter.
    """

    target: Any  # a `Target`, and for Gibbs an `AugmentedTarget`
    kernel: Kernel
    may_rotate: bool
    shared: Shared
    data: Any

    def run(self, lanes: Lane) -> tuple[Lane, Trace]:
        shared = self.shared
        keys = lane_keys(shared.key, lanes.number, shared.iteration)
        # One call draws the whole chunk's numbers: each use of the generator is slow to compile.
        momenta, dice = draw_noise(keys, CHUNK, lanes.position.shape[1], 7)

        count = jnp.where(shared.tuning.rotating, _TRAJECTORIES, CHUNK)
        latents, trace = self._transitions(count, keys, momenta, dice, lanes)
        if self.may_rotate:
            trace = self._rotations(count, momenta, dice[..., 0], trace)
        kept = shared.tuning.settled, shared.keep_every, shared.since_warmup
        trace = trace._replace(report=reports(self.target, self.data, keys, trace.position, *kept))
        by_chain = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), trace)
        return Lane(lanes.number, trace.position[-1], latents), by_chain

    def _transitions(
        self, count: Array, keys: Array, momenta: Array, dice: Array, lanes: Lane
    ) -> tuple[Any, Trace]:
        """The first `count` iterations, and the latents after them."""

        def iterate(offset: Array, carry: tuple[hmc.Chain, Any, Trace]) -> Any:
            transition = jax.vmap(partial(self._transition, offset))
            chains, latents, entry = transition(keys, momenta[offset], dice[offset], *carry[:2])
            return chains, latents, jax.tree.map(partial(_put, offset), carry[2], entry)

        chains = jax.vmap(self._unevaluated)(lanes.position)
        kinds = (jnp.int32, float, bool)
        blank = Trace(*chains[:3], *(jnp.zeros(len(keys), kind) for kind in kinds))
        trace = jax.tree.map(lambda one: jnp.zeros((CHUNK, *one.shape), one.dtype), blank)
        return lax.fori_loop(0, count, iterate, (chains, lanes.latents, trace))[1:]

    def _unevaluated(self, position: Array) -> hmc.Chain:
        """At a density of -inf, a chain accepts the first point that it evaluates."""
        nothing = jnp.array(-jnp.inf), jnp.zeros_like(position)
        return hmc.place(self.shared.tuning.atlas, position, *nothing)

    def _transition(
        self,
        offset: Array,
        key: Array,
        momentum: Array,
        dice: Array,
        chain: hmc.Chain,
        latents: Any,
    ) -> tuple[hmc.Chain, Any, Trace]:
        """The kernel's own move, and a jump between modes if one is due."""
        tuned, iteration = self.shared.tuning, self.shared.iteration + offset
        key, data = offset_key(key, 0, 2 * offset + 1), self.data
        if self.kernel == "gibbs":
            position, latents = self.target.sweep(
                key, chain.position, self.target.given(latents, data)
            )
            chain, data = self._unevaluated(position), self.target.given(latents, data)
        log_density = partial(self.target.log_density, data=data)
        angle, steps = tuning.trajectory(tuned, iteration)

        # One loop over three moves compiles the model once: a move that stays in place, and so
        # evaluates the chain; the trajectory; and the jump. NUTS has no use for the second.
        def metropolis(number: Array, carry: Any) -> tuple[hmc.Chain, hmc.Outcome]:
            jump, travel = number == 2, (number == 1) & (self.kernel != "nuts")
            own = hmc.Dice(momentum, *jnp.where(jump, dice[3:6], dice[:3]))
            path = jnp.where(travel, angle, 0), jnp.where(travel, steps, 1)
            moved, outcome = hmc.move(log_density, tuned.atlas, own, carry[0], *path, jump)
            return moved, select(travel, outcome, carry[1])

        evaluated = (offset > 0) & (self.kernel != "gibbs")
        first = evaluated.astype(int) + (self.kernel == "nuts")
        stop = 2 + tuning.jump_is_due(tuned.atlas, iteration)
        outcome = hmc.Outcome(jnp.array(0.0), jnp.array(False))
        chain, outcome = lax.fori_loop(first, stop, metropolis, (chain, outcome))
        if self.kernel == "nuts":
            chain, outcome = nuts.move(log_density, tuned.atlas, key, chain, tuned.step)
        mode = hmc.pick(dice[6], jnp.exp(chain.log_belonging))
        return chain, latents, Trace(*chain[:3], mode, *outcome)

    def _rotations(self, first: Array, momenta: Array, thresholds: Array, trace: Trace) -> Trace:
        """The positions from `first` onwards. They count for the heaviest mode."""
        atlas, angle = self.shared.tuning.atlas, self.shared.tuning.turn
        log_thresholds = jnp.log(thresholds)

        def log_density(position: Array) -> Array:
            return self.target.log_density(position, self.data)[0]

        def iterate(offset: Array, carry: tuple[rotation.Point, Array]) -> Any:
            move = jax.vmap(partial(rotation.move, log_density, atlas, angle))
            points = move(momenta[offset], log_thresholds[offset], carry[0])
            return points, _put(offset, carry[1], points.position)

        last = _TRAJECTORIES - 1
        points = rotation.point(atlas, trace.position[last], trace.log_density[last])
        _, positions = lax.fori_loop(first, CHUNK, iterate, (points, trace.position))
        return trace._replace(position=positions)


def lane_keys(key: Array, numbers: Array, iteration: Array) -> Array:
    """Each lane's key for the chunk that begins at `iteration`."""
    return jax.vmap(lambda lane: offset_key(key, lane, 4 * iteration))(numbers)


def draw_noise(keys: Array, count: int, size: int, dice: int) -> tuple[Array, Array]:
    """Momenta and uniform dice for `count` iterations, shaped (iteration, chain, ...)."""

    def draw(key: Array) -> Array:
        return jax.random.uniform(generator(key), (count, size + dice), jnp.float32, 2**-25)

    normal, uniform = jnp.split(jax.vmap(draw, out_axes=1)(keys), [size], -1)
    return (math.sqrt(2) * lax.erf_inv(2 * normal - 1)).astype(float), uniform


def reports(
    target: Any,
    data: Any,
    keys: Array,
    positions: Array,
    settled: Array,
    stride: Array,
    since_warmup: Array,
) -> Array:
    """The reported quantities at the iterations that will be kept, and zeros at the others."""
    first = -since_warmup % stride

    @jax.jit
    def report(offset: Array) -> Array:
        own = offset_key(keys, 0, 2 * offset + 2)
        return jax.vmap(target.report, (0, None, 0))(positions[offset], data, own)

    def fill(number: Array, filled: Array) -> Array:
        return _put(first + number * stride, filled, report(first + number * stride))

    count = jnp.where(settled, (CHUNK - first + stride - 1) // stride, 0)
    return lax.fori_loop(0, count, fill, jnp.zeros((CHUNK, *report.eval_shape(first).shape)))


def _put(number: Array, rows: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(rows, row, number, 0)
