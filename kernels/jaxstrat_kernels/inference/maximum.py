"""Maximum likelihood: the highest regular mode, with standard errors by the delta method."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.inference.modes import EXACT, Accuracy, Modes, ModeSearch
from jaxstrat_kernels.stage import State
from jaxstrat_kernels.status import Status


class Maximum(NamedTuple):
    modes: Modes
    chosen: Array  # the slot reported
    se: Array  # of each reported quantity; NaN unless that mode is regular


@dataclass(frozen=True)
class MaximumLikelihood(ModeSearch):
    """A mode search that finishes by choosing one maximum."""

    accuracy: Accuracy = EXACT

    def finish(self, state: State, data: Any) -> Maximum:  # type: ignore[override]
        modes = super().finish(state, data)
        regular = modes.status == Status.OK
        # Without a regular maximum, a boundary or a ridge says more than an unbounded spike.
        bounded = (modes.status != Status.COLLAPSED_SCALE) & jnp.isfinite(modes.log_density)
        chosen = jnp.argmax(2 * regular + bounded)
        jacobian = jax.jacfwd(self.target.report)(modes.position[chosen], data)
        se = jnp.linalg.norm(jacobian @ modes.root[chosen], axis=1)
        return Maximum(modes, chosen, jnp.where(regular[chosen], se, jnp.nan))
