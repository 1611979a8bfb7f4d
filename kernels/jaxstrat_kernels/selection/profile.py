"""Walks along the profile likelihood of rho.

With rho held the likelihood has one maximum (Olsen 1982), so the peaks of the profile are all the
maxima. Positions hold atanh(rho).
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxstrat_kernels.control import select
from jaxstrat_kernels.inference import newton
from jaxstrat_kernels.inference.newton import Summit
from jaxstrat_kernels.selection.likelihood import derivatives
from jaxstrat_kernels.selection.model import Data, Model
from jaxstrat_kernels.stage import Pass

RHO_LIMIT = 0.9999  # from here on, rho is at the boundary
LIMIT = math.atanh(RHO_LIMIT)
_FLAT = 1e10  # a variance, times the number of units, that marks a direction with no information
CUTOFF = 1.920729410347062  # the fall in log likelihood at the ends of a 95% interval
_STOPS = 14  # on each side of 0
_GRID = np.sinh(np.linspace(-2, 2, 2 * _STOPS + 1)) * LIMIT / math.sinh(2)
_GRID[[0, -1]] = -LIMIT, LIMIT
_ROUGH = 2e-3  # Newton's decrement for each unit, at which a stop is close enough
_PEAKS = {1: 8, 2: 4}  # kept for each rho, by how many there are
_NEGLIGIBLE = 10.0  # a boundary this far below the highest stop is no candidate


def climb(model: Model, data: Data, start: Array, held: Array, tolerance: Array | float) -> Summit:
    number = np.arange(model.size)
    reach = np.where(number < model.first_scale, np.inf, 0.5)
    limit = np.where(number < model.first_dependence, np.inf, LIMIT)
    evaluate = partial(derivatives, model, data=data)
    return newton.climb(evaluate, start, held, tolerance, jnp.asarray(reach), jnp.asarray(limit))


def every_rho(model: Model) -> Array:
    return jnp.arange(model.size) >= model.first_dependence


class Independent(NamedTuple):
    """The fit with no correlation: a probit and least squares."""

    position: Array
    loglik: Array
    covariance: Array
    separated: Array


def independent(model: Model, data: Data) -> Independent:
    # Under separation the curvature falls with the decrement, so a tiny tolerance exposes it.
    top = climb(model, data, data.start, every_rho(model), 1e-14)
    return Independent(top.position, top.value, -top.swept, is_flat(-top.swept, data))


def is_flat(covariance: Array, data: Data) -> Array:
    return ~jnp.all(jnp.diag(covariance) * data.size < _FLAT)


class Candidates(NamedTuple):
    independent: Independent
    positions: Array  # (candidate, parameter)
    used: Array


class _Path(NamedTuple):
    """The profile at each stop of the grid."""

    positions: Array
    values: Array
    slopes: Array


@dataclass(frozen=True)
class Search(Pass):
    """Find a start near every maximum or, without `thorough`, just start from no correlation."""

    model: Model
    thorough: bool
    label: ClassVar[str] = "Searching over rho"

    def run(self, key: Array, data: Data, earlier: Any) -> Candidates:
        model, null = self.model, independent(self.model, data)
        if not self.thorough:
            return Candidates(null, null.position[None], jnp.array([True]))

        # The walk only places the starts, so float32 rows will do.
        rough = data._replace(blocks=data.blocks.astype(jnp.float32))

        def walk(start: Array, rho: Array) -> tuple[Array, Any]:
            path = self._walk(start, model.first_dependence + rho, rough)
            highest = path.positions[jnp.argmax(path.values)]
            return highest, (start, *_peaks(path, _PEAKS[model.correlations]))

        # Two rhos take turns, each walking with the other at its best so far.
        turns = jnp.arange(2 * model.correlations - 1) % 2
        _, (starts, peaks, used) = lax.scan(walk, null.position, turns)
        if model.correlations == 1:
            return Candidates(null, peaks[0], used[0])
        pairs = peaks[1][:, None] + peaks[2] - starts[2]
        return Candidates(null, pairs.reshape(-1, model.size), jnp.outer(*used[1:]).ravel())

    def _walk(self, start: Array, number: Array, data: Data) -> _Path:
        """From 0 up to 1, and from 0 down to -1. Each stop predicts where the next will be."""
        held, grid = every_rho(self.model), jnp.asarray(_GRID)
        order = np.r_[_STOPS : len(grid), _STOPS - 1 : -1 : -1]

        def stop(carry: tuple[Array, Array], stops: Array) -> Any:
            (ahead, behind), (here, following) = carry, stops
            summit = climb(self.model, data, ahead, held, _ROUGH * data.size)
            turn = summit.shifted(held, number, grid[_STOPS - 1])
            behind = jnp.where(here == _STOPS, turn, behind)
            ahead = summit.shifted(held, number, grid[following])
            ahead = jnp.where(following == _STOPS - 1, behind, ahead)
            return (ahead, behind), _Path(summit.position, summit.value, summit.slope[number])

        first = start.at[number].set(0)
        stops = jnp.asarray(np.column_stack([order, np.roll(order, -1)]))
        _, path = lax.scan(stop, (first, first), stops)
        return jax.tree.map(lambda leaf: leaf[np.argsort(order)], path)


def _peaks(path: _Path, most: int) -> tuple[Array, Array]:
    """Where the slope turns from up to down, or points out of the grid; the highest first."""
    # Beyond each end stands a copy of it with a slope that points inwards.
    positions, values = (jnp.concatenate([x[:1], x, x[-1:]]) for x in path[:2])
    slopes = jnp.concatenate([jnp.ones(1), path.slopes, -jnp.ones(1)])
    heights = jnp.maximum(values[:-1], values[1:])
    inside = np.pad(np.ones(len(_GRID) - 1, bool), 1)
    found = (
        (slopes[:-1] > 0) & (slopes[1:] <= 0) & (inside | (heights > values.max() - _NEGLIGIBLE))
    )
    heights, before = lax.top_k(jnp.where(found, heights, -jnp.inf), most)
    part = slopes[before] / (slopes[before] - slopes[before + 1])
    peaks = positions[before] + part[:, None] * (positions[before + 1] - positions[before])
    return peaks, jnp.isfinite(heights)


class _Bracket(NamedTuple):
    """Distances are measured outwards."""

    position: Array
    inner: Array  # the furthest distance known to be within the interval
    outer: Array
    done: Array


def interval_end(
    model: Model, data: Data, start: Array, number: Array, direction: Array, level: Array
) -> Array:
    """The rho at which the profile falls to `level`, going in one `direction` from `start`."""
    held = jnp.arange(model.size) == number

    def refine(old: _Bracket) -> _Bracket:
        summit = climb(model, data, old.position, held, 1e-2)
        here, excess = direction * summit.position[number], summit.value - level
        inner, outer = select(excess > 0, (here, old.outer), (old.inner, here))
        # The root of the profile's own quadratic, as in Venzon and Moolgavkar (1988).
        fall, curvature = -direction * summit.slope[number], summit.swept[number, number]
        divisor = fall + jnp.sqrt(jnp.maximum(fall**2 + 2 * curvature * excess, 0))
        step = jnp.clip(2 * excess / jnp.maximum(divisor, 1e-12), -0.5, 0.5)
        sound = (inner <= here + step) & (here + step <= outer)
        target = jnp.minimum(jnp.where(sound, here + step, (inner + outer) / 2), LIMIT)
        close = sound & (jnp.abs(excess) < 0.02) & (jnp.abs(step) < 0.01)
        done = close | ~(outer - inner > 1e-6) | (inner >= LIMIT) | ~summit.converged
        return _Bracket(summit.shifted(held, number, direction * target), inner, outer, done)

    first = _Bracket(start, direction * start[number], jnp.array(jnp.inf), jnp.array(False))
    last = lax.while_loop(lambda bracket: ~bracket.done, refine, first)
    return jnp.where(last.inner >= LIMIT, direction, jnp.tanh(last.position[number]))
