"""A chunk of parallel tempering. Each lane is a whole ladder, so lanes never meet."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.control import when
from jaxstrat_kernels.inference import hmc, tuning
from jaxstrat_kernels.inference.atlas import Atlas
from jaxstrat_kernels.inference.chunk import CHUNK, draw_noise, lane_keys, reports
from jaxstrat_kernels.inference.ladder import MAX_RUNGS, Ladder, at, put
from jaxstrat_kernels.inference.target import TemperableTarget
from jaxstrat_kernels.inference.tuning import Trace
from jaxstrat_kernels.random import MAX_LANES, offset_key

_MAX_STEPS = 128
_SHORT = (
    0.2  # the share of trajectories that take smaller steps, so that no narrow part holds a chain
)


class Point(NamedTuple):
    """A position, with the untempered density there."""

    position: Array
    log_density: Array
    gradient: Array
    log_likelihood: Array


class Lane(NamedTuple):
    number: Array
    points: Point  # one on each rung


class Shared(NamedTuple):
    key: Array
    ladder: Ladder
    modes: Atlas  # for the first rung's jumps, and to say which mode a draw is in
    settled: Array
    iteration: Array
    keep_every: Array
    since_warmup: Array


class Worked(NamedTuple):
    lanes: Lane
    rungs: Trace  # (chain, rung, iteration, ...), with tempered gradients
    draws: Trace  # of the first rung alone, as `record` takes them
    rejection: Array  # (chain, rung) of swaps with the next rung


def evaluate(target: TemperableTarget, position: Array, data: Any) -> Point:
    value, gradient = target.log_density(position, data)
    return Point(position, value, gradient, value - target.log_prior(position, data))


@dataclass(frozen=True)
class Exchange:
    """Arrays here are shaped (rung, chain, ...), or (rung, iteration, chain, ...) in a trace."""

    target: TemperableTarget
    shared: Shared
    data: Any

    def run(self, lanes: Lane) -> Worked:
        shared = self.shared
        keys = lane_keys(shared.key, lanes.number, shared.iteration)
        points = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), lanes.points)
        chains = len(keys)
        blank = Trace(*at(points, 0)[:3], *(jnp.zeros(chains, k) for k in (jnp.int32, float, bool)))
        trace = jax.tree.map(lambda x: jnp.zeros((MAX_RUNGS, CHUNK, *x.shape), x.dtype), blank)
        start = points, trace, jnp.zeros((MAX_RUNGS, chains)), jnp.zeros((CHUNK, chains), jnp.int32)
        points, trace, rejection, mode = lax.fori_loop(0, CHUNK, partial(self._sweep, keys), start)

        draws = at(trace, 0)
        kept = shared.settled, shared.keep_every, shared.since_warmup
        report = reports(self.target, self.data, keys, draws.position, *kept)
        points, draws = jax.tree.map(
            lambda leaf: leaf.swapaxes(0, 1), (points, draws._replace(mode=mode, report=report))
        )
        by_chain = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 2, 0), trace)
        return Worked(Lane(lanes.number, points), by_chain, draws, 2 * rejection.T / CHUNK)

    def _sweep(self, keys: Array, offset: Array, carry: Any) -> Any:
        """One iteration: on each rung a trajectory, and on the first perhaps a jump too.

        A rung offers a swap to the one before it at every second iteration, even and odd rungs in
        turn, so that a state keeps travelling in one direction (Syed and others 2022).
        """
        ladder, iteration = self.shared.ladder, self.shared.iteration + offset

        def visit(rung: Array, carry: Any) -> Any:
            points, trace, rejection, mode = carry
            own_keys = offset_key(keys, (rung + 1) * MAX_LANES, 2 * offset + 1)
            momenta, dice = draw_noise(own_keys, 1, points.position.shape[-1], 9)
            momenta, dice = momenta[0], dice[0]
            travel = partial(self._travel, rung, iteration)
            moved, entry = jax.vmap(travel)(momenta, dice[:, :4], at(points, rung))
            trace = jax.tree.map(lambda a, b: a.at[rung, offset].set(b), trace, entry)
            moved, mode = when(
                rung == 0,
                lambda old: self._among_modes(offset, momenta, dice[:, 4:8], *old),
                (moved, mode),
            )
            before = jnp.maximum(rung - 1, 0)
            colder = at(points, before)
            gain = ladder.powers[before] - ladder.powers[rung]
            chance = jnp.exp(jnp.minimum(gain * (moved.log_likelihood - colder.log_likelihood), 0))
            offered = (rung > 0) & ((rung + iteration) % 2 == 0)
            swap = offered & (dice[:, 8] < chance)
            rejection = rejection.at[before].add(offered * (1 - jnp.nan_to_num(chance)))
            either = jax.vmap(lambda yes, a, b: jax.tree.map(partial(jnp.where, yes), a, b))
            points = put(points, before, either(swap, moved, colder))
            return put(points, rung, either(swap, colder, moved)), trace, rejection, mode

        return lax.fori_loop(0, ladder.rungs, visit, carry)

    def _raised(self, power: Array, position: Array, value: Array, gradient: Array) -> Any:
        """A density and its gradient, with the likelihood in it raised to `power`."""
        prior, slope = jax.value_and_grad(self.target.log_prior)(position, self.data)
        return prior + power * (value - prior), slope + power * (gradient - slope)

    def _point(self, position: Array, value: Array, gradient: Array) -> Point:
        return Point(position, value, gradient, value - self.target.log_prior(position, self.data))

    def _travel(
        self, rung: Array, iteration: Array, momentum: Array, dice: Array, point: Point
    ) -> tuple[Point, Trace]:
        tuned, power = at(self.shared.ladder.tuning, rung), self.shared.ladder.powers[rung]

        def log_density(position: Array) -> tuple[Array, Array]:
            return self._raised(power, position, *self.target.log_density(position, self.data))

        angle, steps = tuning.trajectory(tuned, iteration, _MAX_STEPS)
        angle *= jnp.minimum(1, dice[3] / _SHORT)
        chain = hmc.place(tuned.atlas, point.position, *self._raised(power, *point[:3]))
        own, no = hmc.Dice(momentum, *dice[:3]), jnp.array(False)
        chain, outcome = hmc.move(log_density, tuned.atlas, own, chain, angle, steps, no)
        moved = self._point(chain.position, *self._raised(1 / power, *chain[:3]))
        return moved, Trace(*chain[:3], jnp.zeros((), jnp.int32), *outcome)

    def _among_modes(
        self, offset: Array, momenta: Array, dice: Array, points: Point, mode: Array
    ) -> tuple[Point, Array]:
        """Note the mode that each chain is in, and jump if that is due."""
        atlas = self.shared.modes
        chains = jax.vmap(partial(hmc.place, atlas))(*points[:3])
        mode = mode.at[offset].set(jax.vmap(hmc.pick)(dice[:, 3], jnp.exp(chains.log_belonging)))

        def jump(momentum: Array, dice: Array, chain: hmc.Chain) -> hmc.Chain:
            log_density = partial(self.target.log_density, data=self.data)
            own, path = hmc.Dice(momentum, *dice[:3]), (jnp.array(0.0), jnp.array(1))
            return hmc.move(log_density, atlas, own, chain, *path, jnp.array(True))[0]

        # A lone rung must mix without jumps, which would hide walls around modes not yet found.
        due = tuning.jump_is_due(atlas, self.shared.iteration + offset)
        due &= self.shared.ladder.rungs > 1
        chains = when(due, partial(jax.vmap(jump), momenta, dice), chains)
        return jax.vmap(self._point)(*chains[:3]), mode
