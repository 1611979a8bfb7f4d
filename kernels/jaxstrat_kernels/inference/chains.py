"""What the sampling stages share: where chains start, what they keep and when they stop."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.inference import record
from jaxstrat_kernels.inference.atlas import Atlas, log_masses
from jaxstrat_kernels.inference.chunk import CHUNK
from jaxstrat_kernels.inference.diagnostics import SUPERCHAINS
from jaxstrat_kernels.inference.modes import Modes
from jaxstrat_kernels.inference.record import Record
from jaxstrat_kernels.random import generator, offset_key

_ESS_FOR_R_HAT = 1000  # about what an R-hat of 1.01 takes, however little ESS is asked for


class Posterior(NamedTuple):
    modes: Modes
    weights: Array  # of each slot of `modes`
    record: Record
    precise: Array  # whether the stopping rule was met
    given_up: Array  # whether plain chains made way for tempering
    rungs: Array  # of the tempering ladder; 1 without one


def hopeless(modes: Modes) -> Array:
    return ~jnp.isfinite(modes.log_density).any()


def posterior(modes: Modes, kept: Record, ess: int, rungs: Array | int = 1) -> Posterior:
    # A mode that no chain visited is too light to count, and keeps Laplace's weight.
    laplace, draws = jnp.nan_to_num(jax.nn.softmax(log_masses(modes))), kept.visits.sum()
    weights = jnp.where(kept.visits > 0, kept.visits / draws, jnp.minimum(laplace, 1 / draws))
    precise, no = kept.shortfall(ess) <= 1, jnp.array(False)
    return Posterior(modes, weights / weights.sum(), kept, precise, no, jnp.asarray(rungs, int))


@dataclass(frozen=True)
class Chains:
    """The settings of a run, and what follows from them."""

    target: Any
    chains: int
    ess: int
    max_iterations: int  # of each chain after warm-up

    @property
    def _least_iterations(self) -> int:
        return 4 * CHUNK if self.chains <= SUPERCHAINS else CHUNK

    @property
    def _first_check(self) -> int:
        return max(self._least_iterations, int(0.6 * self.ess / self.chains))

    def empty_record(self, key: Array, data: Any, modes: Modes) -> Record:
        capacity = CHUNK * math.ceil(
            max(3 * self.ess / self.chains, 4 * self._least_iterations) / CHUNK
        )
        reported = jax.eval_shape(self.target.report, modes.position[0], data, key).size
        draws = jnp.zeros((reported, capacity, self.chains))
        return record.empty(draws, len(modes.status), self._first_check)

    def restart(self, kept: Record) -> Record:
        """Drop the draws. They still count against the budget."""
        empty = record.empty(kept.draws, len(kept.visits), self._first_check)
        return empty._replace(spent=kept.spent)

    def first_positions(self, key: Array, atlas: Atlas) -> Array:
        """Superchains start apart, in different modes, so that R-hat can see a failure to mix."""
        superchain, shape = jnp.arange(self.chains) % SUPERCHAINS, atlas.centre.shape[1:]
        own = generator(offset_key(key, 0, -1))
        noise = jax.random.normal(own, (SUPERCHAINS, *shape), jnp.float32)[superchain]
        mode = superchain % atlas.live
        return atlas.centre[mode] + jnp.einsum("cij,cj->ci", atlas.root[mode], noise)

    def budget(self, modes: Modes) -> Array:
        return jnp.where(hopeless(modes), 1, self.max_iterations)

    def forecast(self, kept: Record) -> Array:
        """How many iterations the whole run will need, going by its last diagnosis."""
        return jnp.where(kept.checked > 0, kept.checked * kept.shortfall(self.ess), 0)

    def is_slow(self, kept: Record, ess_per_draw: float, trial: int) -> Array:
        """Whether the run yields less than this.

        One chain's long excursion can mislead, so before `trial` iterations it must yield far less.
        """
        allowed = max(self.ess, _ESS_FOR_R_HAT) / ess_per_draw / self.chains
        return jnp.minimum(kept.checked / trial, 1) * self.forecast(kept) > allowed

    def progress(self, kept: Record) -> Array:
        goal = jnp.maximum(kept.next_check, self.ess / self.chains)
        return (kept.iterations / jnp.maximum(goal, self.forecast(kept))).astype(float)
