"""Climb from many starts, and describe each distinct optimum."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.control import select
from jaxstrat_kernels.inference import bfgs
from jaxstrat_kernels.inference.target import Target
from jaxstrat_kernels.linalg import cholesky, eigh, invert_root
from jaxstrat_kernels.stage import State
from jaxstrat_kernels.status import Status

MAX_MODES = 16
_CHUNK = 32  # evaluations of each start
_PROBES = 8  # gradients evaluated together for a Hessian


class Accuracy(NamedTuple):
    """Tolerances, in units of the target's rough covariance."""

    decrement: float  # at which a climb stops
    probe: float  # the step of the Hessian's central differences
    flat: float  # curvature below this is irregular


# A sampler needs only a rough Gaussian, and its float32 rows would spoil a short probe.
ROUGH = Accuracy(decrement=1e-4, probe=0.3, flat=-1e-2)
EXACT = Accuracy(decrement=1e-13, probe=1e-3, flat=1e-7)
NEAR = EXACT._replace(decrement=1e-7)  # as close as float32 rows can be relied on to come


class Modes(NamedTuple):
    """Optima in fixed slots, highest first. Unused slots have a log density of -inf."""

    position: Array
    log_density: Array
    root: Array  # the Cholesky factor of the inverse of minus the Hessian
    status: Array
    loglik: Array
    report: Array


@dataclass(frozen=True)
class ModeSearch:
    """A stage whose lanes are starts and whose result is `Modes`."""

    target: Target
    accuracy: Accuracy
    label: ClassVar[str] = "Finding modes"

    def init(self, key: Array, data: Any, earlier: bfgs.Climber | None) -> State:
        """`earlier` climbers carry on from where an `Approach` left them."""
        positions, frame = self.target.starts(key, data)
        climbers = jax.vmap(bfgs.start, (0, None))(positions, frame @ frame.T)
        if earlier is not None:
            climbers = jax.vmap(bfgs.start)(earlier.position, earlier.covariance)
        return State(climbers, (), (frame, jnp.array(0)), jnp.array(False), jnp.array(0.0))

    def work(self, lanes: bfgs.Climber, shared: Any, data: Any) -> bfgs.Climber:
        def step(climber: bfgs.Climber) -> bfgs.Climber:
            moved = bfgs.step(
                lambda point: self.target.log_density(point, data),
                climber,
                self.accuracy.decrement,
            )
            return select(climber.stopped, climber, moved)

        return lax.while_loop(
            lambda carry: (carry[0] < _CHUNK) & ~carry[1].stopped.all(),
            lambda carry: (carry[0] + 1, jax.vmap(step)(carry[1])),
            (0, lanes),
        )[1]

    def advance(self, state: State, worked: bfgs.Climber, data: Any) -> State:
        frame, steps = state.record
        done = worked.stopped.all() | (steps > 300 + 10 * len(frame))
        return State(worked, (), (frame, steps + _CHUNK), done, worked.stopped.mean(dtype=float))

    def finish(self, state: State, data: Any) -> Modes:
        climbers, (frame, _) = state.lanes, state.record

        def describe_highest(remaining: Array) -> tuple[Modes, Array]:
            highest = jnp.argmax(jnp.where(remaining, climbers.value, -jnp.inf))
            top = jax.tree.map(lambda leaf: leaf[highest], climbers)
            mode, precision = self._describe(top, frame, data)
            gaps = climbers.position - top.position
            # A climb that stopped short is told by where Newton's method would take it.
            ahead = gaps + (climbers.gradient - top.gradient) @ mode.root @ mode.root.T
            near = jnp.minimum(*(jnp.sum(x @ precision * x, 1) for x in (gaps, ahead))) < 0.25
            # Climbs end anywhere along a ridge, and at any depth of a spike.
            level = (mode.status != Status.OK) & (top.value - climbers.value < 1e-4)
            spikes = jax.vmap(self.target.trouble, (0, None, None))(
                climbers.position, jnp.array(False), data
            )
            spike = (spikes != Status.OK) & (spikes == mode.status)
            return mode, (remaining & ~(near | level | spike)).at[highest].set(False)

        def fill_slot(carry: tuple[Array, Modes, Array]) -> tuple[Array, Modes, Array]:
            slot, modes, remaining = carry
            mode, remaining = describe_highest(remaining)
            return slot + 1, jax.tree.map(lambda a, b: a.at[slot].set(b), modes, mode), remaining

        slots, size = min(len(climbers.value), MAX_MODES), len(frame)
        reported = jax.eval_shape(self.target.report, climbers.position[0], data).size
        empty = Modes(
            jnp.zeros((slots, size)),
            jnp.full(slots, -jnp.inf),
            jnp.broadcast_to(frame, (slots, size, size)),
            jnp.full(slots, Status.NOT_FINITE.value),
            jnp.full(slots, jnp.nan),
            jnp.full((slots, reported), jnp.nan),
        )
        return lax.while_loop(
            lambda carry: (carry[0] < slots) & carry[2].any(),
            fill_slot,
            (jnp.array(0), empty, jnp.isfinite(climbers.value)),
        )[1]

    def _describe(self, top: bfgs.Climber, frame: Array, data: Any) -> tuple[Modes, Array]:
        """One slot of `Modes`, and the precision matrix there."""
        curvatures, axes = eigh(self._information(top.position, frame, data))
        flat = ~(curvatures[0] > self.accuracy.flat)
        half = frame @ axes * lax.rsqrt(jnp.maximum(jnp.abs(curvatures), 1e-9))
        root = cholesky(half @ half.T)
        whiten = invert_root(root)
        settled = top.converged | (jnp.sum((top.gradient @ half) ** 2) < 1e-8)
        named = self.target.trouble(top.position, flat, data)
        status = jnp.select(
            [named != Status.OK, ~jnp.isfinite(root).all(), flat, ~settled],
            [named, Status.NOT_FINITE, Status.NOT_IDENTIFIED, Status.NOT_CONVERGED],
        )
        loglik = self.target.loglik(top.position, top.value, data)
        report = self.target.report(top.position, data)
        return Modes(top.position, top.value, root, status, loglik, report), whiten.T @ whiten

    def _information(self, position: Array, frame: Array, data: Any) -> Array:
        """Minus the Hessian along the columns of `frame`, by central differences of gradients."""
        size, probe = len(position), self.accuracy.probe
        offsets = jnp.pad(
            probe * jnp.vstack([frame.T, -frame.T]), ((0, -2 * size % _PROBES), (0, 0))
        )
        gradients = lax.map(
            jax.vmap(lambda offset: self.target.log_density(position + offset, data)[1]),
            offsets.reshape(-1, _PROBES, size),
        ).reshape(-1, size)
        return (gradients[size : 2 * size] - gradients[:size]) @ frame / (2 * probe)
