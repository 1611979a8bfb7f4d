"""Maximum likelihood: the highest regular mode, with standard errors by the delta method."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.inference.bfgs import Climber
from jaxstrat_kernels.inference.modes import EXACT, NEAR, Accuracy, Modes, ModeSearch
from jaxstrat_kernels.stage import State
from jaxstrat_kernels.status import Status


class Optima(NamedTuple):
    """What a result needs of `Modes`."""

    position: Array
    log_density: Array
    status: Array
    loglik: Array
    report: Array


class Maximum(NamedTuple):
    modes: Modes | Optima
    chosen: Array  # the slot reported
    covariance: Array  # of the reported quantities; NaN unless that mode is regular

    @classmethod
    def of(cls, modes: Modes | Optima, chosen: Array, covariance: Array) -> Self:
        return cls(modes, chosen, jnp.where(modes.status[chosen] == Status.OK, covariance, jnp.nan))


def choose(modes: Modes | Optima) -> Array:
    """The highest regular maximum; failing that, a boundary or a ridge before an endless spike."""
    bounded = (modes.status != Status.COLLAPSED_SCALE) & jnp.isfinite(modes.log_density)
    return jnp.argmax(2 * (modes.status == Status.OK) + bounded)


@dataclass(frozen=True)
class Approach(ModeSearch):
    """Most of the climb, on the target's float32 rows, which take under half the time."""

    target: Any  # a `Target` with `coarse(data)`
    accuracy: Accuracy = NEAR

    def work(self, lanes: Climber, shared: Any, data: Any) -> Climber:
        return super().work(lanes, shared, self.target.coarse(data))

    def finish(self, state: State, data: Any) -> Climber:  # type: ignore[override]
        return state.lanes


@dataclass(frozen=True)
class MaximumLikelihood(ModeSearch):
    """A mode search that finishes by choosing one maximum."""

    accuracy: Accuracy = EXACT

    def finish(self, state: State, data: Any) -> Maximum:  # type: ignore[override]
        modes = super().finish(state, data)
        chosen = choose(modes)
        root = jax.jacfwd(self.target.report)(modes.position[chosen], data) @ modes.root[chosen]
        return Maximum.of(modes, chosen, root @ root.T)
