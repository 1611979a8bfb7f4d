"""Chains of the balance model, each of which carries every window."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat_kernels.control import when
from jaxstrat_kernels.discontinuity import balance
from jaxstrat_kernels.discontinuity.balance import Hyperprior, Sums
from jaxstrat_kernels.discontinuity.spike import Effect
from jaxstrat_kernels.inference import record
from jaxstrat_kernels.inference.modes import Modes
from jaxstrat_kernels.inference.sampler import Posterior, posterior
from jaxstrat_kernels.inference.tuning import Trace
from jaxstrat_kernels.random import MAX_LANES, offset_key
from jaxstrat_kernels.stage import State
from jaxstrat_kernels.status import Status

_CHUNK, _SWEEPS = 64, 3  # draws, and the sweeps that make each; the first chunk is warm-up


class Data(NamedTuple):
    sums: Sums  # with windows on the leading axis
    scale: Array  # (window, term) from a difference to the user's units
    prior: Hyperprior


class Chain(NamedTuple):
    number: Array
    effect: Effect  # (window, term)
    mean: Array


@dataclass(frozen=True)
class BalanceSampler:
    """It reports whether each set of terms is balanced, the differences and the spike's weight.

    Each of those runs over the windows.
    """

    sets: tuple[tuple[int, ...], ...]
    chains: int
    ess: int
    max_iterations: int
    label: ClassVar[str] = "Sampling"

    def init(self, key: Array, data: Data, earlier: None) -> State:
        def chain(number: Array) -> Chain:
            effect = jax.vmap(balance.start, (0, None))(data.sums, number % 2)
            return Chain(number, effect, jnp.zeros((len(data.scale), 2)))

        windows, terms = data.scale.shape
        capacity = 2 * _CHUNK * math.ceil(max(2 * self.ess / self.chains, 256) / _CHUNK)
        draws = jnp.zeros((windows * (len(self.sets) + terms + 1), capacity, self.chains))
        kept = record.empty(draws, 1, max(2 * _CHUNK, self.ess // self.chains))
        lanes = jax.vmap(chain)(jnp.arange(self.chains))
        return State(lanes, (key, jnp.array(0)), kept, jnp.array(False), jnp.array(0.0))

    def work(self, lanes: Chain, shared: tuple[Array, Array], data: Data) -> tuple[Chain, Array]:
        key, chunk = shared

        def sweep(chain: Chain, time: Array) -> tuple[Chain, Array]:
            windows = chain.number + MAX_LANES * jnp.arange(len(data.scale))
            keys = jax.vmap(offset_key, (None, 0, None))(key, windows, time)
            effect, drawn = jax.vmap(balance.sweep, (0, 0, 0, 0, None))(
                keys, chain.effect, chain.mean, data.sums, data.prior
            )
            return Chain(chain.number, effect, drawn.mean), self._report(effect, drawn.spike, data)

        times = chunk * _CHUNK * _SWEEPS + jnp.arange(_CHUNK * _SWEEPS)
        lanes, reports = jax.vmap(lambda chain: jax.lax.scan(sweep, chain, times))(lanes)
        return lanes, reports[:, ::_SWEEPS]

    def _report(self, effect: Effect, spike: Array, data: Data) -> Array:
        members = np.array([np.isin(np.arange(data.scale.shape[1]), one) for one in self.sets])
        difference = effect.difference * data.scale * (data.sums.size.sum(1) > 0)
        balanced = jnp.dot(1.0 * members, difference.T != 0) == 0
        return jnp.vstack([balanced, difference.T, spike]).ravel()

    def advance(self, state: State, worked: tuple[Chain, Array], data: Data) -> State:
        (lanes, reports), (key, chunk), kept = worked, state.shared, state.record
        zeros = jnp.zeros(reports.shape[:2], int)
        trace = Trace(zeros, zeros, zeros, zeros, zeros, zeros, reports)
        last = kept.iterations + _CHUNK >= self.max_iterations
        kept = when(chunk > 0, lambda old: record.extend(old, trace, self.ess, last), kept)
        done = (chunk > 0) & (last | (kept.shortfall(self.ess) <= 1))
        kept = when(record.is_full(kept) & ~done, record.thin, kept)
        progress = (kept.iterations / kept.next_check).astype(float)
        return State(lanes, (key, chunk + 1), kept, done, progress)

    def finish(self, state: State, data: Data) -> Posterior:
        """No optimum describes this posterior, so its one `Modes` slot is blank."""
        zero, blank = jnp.zeros(1), jnp.full((1, len(state.record.draws)), jnp.nan)
        status: Any = jnp.full(1, Status.OK.value)
        modes = Modes(zero[None], zero, jnp.ones((1, 1, 1)), status, blank[:, 0], blank)
        return posterior(modes, state.record, self.ess)
