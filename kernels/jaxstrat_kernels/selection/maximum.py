"""Maximum likelihood: climb from each candidate, choose a maximum, and measure its precision."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.inference.maximum import Maximum, Optima, choose
from jaxstrat_kernels.inference.newton import Summit
from jaxstrat_kernels.sandwich import meat
from jaxstrat_kernels.selection import estimands, likelihood, profile
from jaxstrat_kernels.selection.model import Data, Model
from jaxstrat_kernels.selection.profile import Candidates, Independent
from jaxstrat_kernels.stage import Pass
from jaxstrat_kernels.status import Status


class Estimate(NamedTuple):
    maximum: Maximum
    independent_loglik: Array  # with every rho at 0
    intervals: Array | None = None  # (rho, end), from the profile likelihood


class _Found(NamedTuple):
    position: Array
    value: Array
    covariance: Array
    status: Array


@dataclass(frozen=True)
class Maximise(Pass):
    model: Model
    robust: bool
    label: ClassVar[str] = "Maximising"

    def run(self, key: Array, data: Data, earlier: Candidates) -> Estimate:
        model, found = self.model, self._maxima(earlier, data)
        report = partial(estimands.report, model, data=data)
        loglik, reports = found.value + data.units.loglik_shift, jax.vmap(report)(found.position)
        modes = Optima(found.position, found.value, found.status, loglik, reports)
        chosen = choose(modes)
        position, covariance = found.position[chosen], found.covariance[chosen]
        if self.robust:
            scores = partial(likelihood.scores, model, position)
            covariance = covariance @ meat(scores, data.blocks, data.clusters) @ covariance
        jacobian = jax.jacfwd(report)(position)
        maximum = Maximum.of(modes, chosen, jacobian @ covariance @ jacobian.T)
        return Estimate(maximum, earlier.independent.loglik + data.units.loglik_shift)

    def _maxima(self, candidates: Candidates, data: Data) -> _Found:
        """The distinct maxima in fixed slots, highest first."""
        slots, size = candidates.positions.shape
        rhos = slice(self.model.first_dependence, None)

        def add(carry: tuple[Array, _Found]) -> tuple[Array, _Found]:
            waiting, found = carry
            slot = jnp.argmax(waiting)
            top = self._climb(candidates.positions[slot], data)
            same = jnp.all(jnp.abs(found.position - top.position)[:, rhos] < 1e-3, 1)
            known = jnp.any(same & jnp.isfinite(found.value))
            status = self._status(top, candidates.independent, data)
            new = _Found(top.position, jnp.where(known, -jnp.inf, top.value), -top.swept, status)
            found = jax.tree.map(lambda old, one: old.at[slot].set(one), found, new)
            return waiting.at[slot].set(False), found

        empty = _Found(
            jnp.full((slots, size), jnp.nan),
            jnp.full(slots, -jnp.inf),
            jnp.zeros((slots, size, size)),
            jnp.full(slots, Status.NOT_FINITE.value),
        )
        found = lax.while_loop(lambda carry: carry[0].any(), add, (candidates.used, empty))[1]
        values, order = lax.top_k(found.value, slots)
        found = jax.tree.map(lambda leaf: leaf[order], found)
        return found._replace(status=jnp.where(jnp.isfinite(values), found.status, empty.status))

    def _climb(self, start: Array, data: Data) -> Summit:
        """A start pieced together from two rhos' peaks first settles with both of them held."""
        held = profile.every_rho(self.model)

        def phase(position: Array, free: Array) -> tuple[Array, Summit]:
            tolerance = jnp.where(free, 1e-9, 1.0)
            summit = profile.climb(self.model, data, position, held & ~free, tolerance)
            return summit.position, summit

        phases = jnp.array([False, True][-self.model.correlations :])
        return jax.tree.map(lambda leaf: leaf[-1], lax.scan(phase, start, phases)[1])

    def _status(self, top: Summit, null: Independent, data: Data) -> Array:
        faults = {
            Status.SEPARATION: null.separated,
            Status.BOUNDARY: jnp.any(
                profile.every_rho(self.model) & (jnp.abs(top.position) >= profile.LIMIT)
            ),
            Status.NOT_CONVERGED: ~top.converged,
            Status.NOT_IDENTIFIED: ~top.concave | profile.is_flat(-top.swept, data),
        }
        return jnp.select(list(faults.values()), list(faults))


@dataclass(frozen=True)
class ProfileIntervals(Pass):
    """Each rho's 95% interval, which reaches round every maximum that is high enough."""

    model: Model
    label: ClassVar[str] = "Profiling rho"

    def run(self, key: Array, data: Data, earlier: Estimate) -> Estimate:
        model, (modes, chosen, _) = self.model, earlier.maximum
        level = modes.log_density[chosen] - profile.CUTOFF

        def end(task: Array) -> Array:
            number, direction = model.first_dependence + task // 2, 2.0 * (task % 2) - 1
            reach = jnp.where(
                modes.log_density > level, direction * modes.position[:, number], -jnp.inf
            )
            outermost = modes.position[jnp.argmax(reach)]
            return profile.interval_end(model, data, outermost, number, direction, level)

        ends = lax.map(end, jnp.arange(2 * model.correlations))
        return earlier._replace(intervals=ends.reshape(-1, 2))
