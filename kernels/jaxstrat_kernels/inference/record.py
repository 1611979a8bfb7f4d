"""Kept draws in a buffer of fixed size, and the rule that says when there are enough."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.control import when
from jaxstrat_kernels.inference.diagnostics import diagnose
from jaxstrat_kernels.inference.tuning import Trace

R_HAT_LIMIT = 1.01


class Record(NamedTuple):
    draws: Array  # (quantity, draw, chain)
    iterations: Array  # of each chain since warm-up
    spent: Array  # the same, with those of dropped runs and of hotter rungs
    thinning: Array
    checked: Array  # the iteration of the last diagnosis
    next_check: Array  # the iteration at which to diagnose again
    visits: Array  # to each slot of `Modes`
    divergences: Array
    r_hat: Array
    ess: Array
    least_yield: Array  # the smallest ESS per draw made, at the last diagnosis

    @property
    def capacity(self) -> int:
        return self.draws.shape[1]

    @property
    def kept(self) -> Array:
        return (self.iterations + self.thinning - 1) // self.thinning

    def shortfall(self, ess: float) -> Array:
        """By what factor the run must grow: at most 1 once it is precise enough."""
        # R-hat's excess over 1 falls in proportion to the length. Constants are NaN, and exempt.
        factors = jnp.fmax(ess / self.ess, (self.r_hat - 1) / (R_HAT_LIMIT - 1))
        return jnp.max(jnp.where(jnp.isnan(factors), 0, factors))


def empty(draws: Array, modes: int, first_check: int) -> Record:
    zero, unknown = jnp.array(0), jnp.zeros(len(draws), jnp.float32)
    counts = zero, zero, zero + 1, zero, zero + first_check, jnp.zeros(modes, int), zero
    return Record(draws, *counts, unknown, unknown, jnp.array(1.0))


def extend(record: Record, trace: Trace, ess: float, last: Array, cost: Array | int = 1) -> Record:
    """Store a chunk, and diagnose the run if it may be long enough, is full or is at its `last`."""
    iteration = record.iterations + jnp.arange(trace.mode.shape[1])
    slot = jnp.where(iteration % record.thinning, record.capacity, iteration // record.thinning)
    modes = jnp.arange(len(record.visits))
    record = record._replace(
        draws=record.draws.at[:, slot].set(trace.report.T, mode="drop"),
        iterations=iteration[-1] + 1,
        spent=record.spent + cost * len(iteration),
        visits=record.visits + jnp.sum(trace.mode.reshape(-1, 1) == modes, 0),
        divergences=record.divergences + trace.diverged.sum(),
    )

    def check(old: Record) -> Record:
        r_hat, reached = diagnose(record.draws, record.kept)
        new = old._replace(r_hat=r_hat, ess=reached, checked=old.iterations)
        growth = jnp.clip(1.04 * new.shortfall(ess), 1.1, 3)
        return new._replace(
            next_check=(growth * new.iterations).astype(int),
            least_yield=jnp.nanmin(reached) / new.visits.sum().astype(float),
        )

    due = (record.iterations >= record.next_check) | is_full(record) | last
    # The buffer stays out of the loop's carry, where it could be copied.
    return when(due, check, record._replace(draws=jnp.zeros(())))._replace(draws=record.draws)


def is_full(record: Record) -> Array:
    return record.iterations >= record.capacity * record.thinning


def thin(record: Record) -> Record:
    """Make room by dropping every second draw."""
    draws = record.draws.at[:, : record.capacity // 2].set(record.draws[:, ::2])
    return record._replace(draws=draws, thinning=2 * record.thinning)


def spaced(record: Record, stride: Array) -> Record:
    """An empty record that will keep only one draw in `stride`."""
    return record._replace(thinning=stride * record.thinning, next_check=stride * record.next_check)
