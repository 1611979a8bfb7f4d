"""A selection model's posterior, as a target for mode search and sampling."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat_kernels.families.family import log_scale_prior
from jaxstrat_kernels.selection import correlation, estimands, gibbs
from jaxstrat_kernels.selection.joint import loglik_and_gradient
from jaxstrat_kernels.selection.model import Data, Model
from jaxstrat_kernels.status import Status

_STARTS = (0.2, -0.2, 0.7, -0.7, 1.4, -1.4, 2.4, -2.4)  # of atanh(rho) with the outcome


@dataclass(frozen=True)
class SelectionTarget:
    """With more `points`, the density depends less on the latents: see `joint`."""

    model: Model
    points: int = gibbs.POINTS

    @property
    def start_offsets(self) -> np.ndarray:
        """Each rho with the outcome by itself and, if there are several, all of them together."""
        model = self.model
        with_outcome = np.tile([first == 0 for first, _ in model.pairs], model.correlations)
        directions = np.unique(
            np.vstack([np.diag(with_outcome)[with_outcome], with_outcome]), axis=0
        )
        sizes = _STARTS if len(directions) == 1 else _STARTS[2:4] + _STARTS[6:]
        return np.pad(
            np.kron(directions, np.c_[list(sizes)]), ((0, 0), (model.first_dependence, 0))
        )

    def starts(self, key: Array, data: Data) -> tuple[Array, Array]:
        return data.start + self.start_offsets, jnp.diag(self._rough_sd(data))

    def _rough_sd(self, data: Data) -> Array:
        outcome = jnp.exp(data.start[self.model.first_scale]) if self.model.scales else 1.0
        is_outcome = np.arange(self.model.size) < self.model.widths[0]
        return 2 * jnp.where(is_outcome, outcome, 1) / jnp.sqrt(data.size + 4)

    def log_density(self, position: Array, data: Data) -> tuple[Array, Array]:
        loglik, gradient = loglik_and_gradient(self.model, self.points, position, data)
        prior, prior_gradient = jax.value_and_grad(self._log_prior)(position, data)
        return loglik + prior, gradient + prior_gradient

    def _log_prior(self, position: Array, data: Data) -> Array:
        model, parameters = self.model, self.model.split(position)
        assert data.prior_sd is not None
        residual_variances = jnp.exp(2 * model.split(data.start).log_scales)
        return (
            -0.5 * jnp.sum((position[: model.first_scale] / data.prior_sd) ** 2)
            + log_scale_prior(parameters.log_scales, residual_variances).sum()
            + correlation.log_prior(model, parameters.dependence)
        )

    def loglik(self, position: Array, log_density: Array, data: Data) -> Array:
        return log_density - self._log_prior(position, data) + data.units.loglik_shift

    def report(self, position: Array, data: Data, key: Array | None = None) -> Array:
        return estimands.report(self.model, position, data)

    def trouble(self, position: Array, flat: Array, data: Data) -> Array:
        return jnp.array(Status.OK.value)

    def latents(self, data: Data) -> tuple[Array, ...]:
        return data.latents

    def given(self, latents: tuple[Array, ...], data: Data) -> Data:
        return data._replace(latents=latents)

    def sweep(self, key: Array, position: Array, data: Data) -> tuple[Array, tuple[Array, ...]]:
        moved = gibbs.sweep(self.model, key, position, data)
        finite = jnp.isfinite(moved[0]).all()
        return jax.tree.map(lambda a, b: jnp.where(finite, a, b), moved, (position, data.latents))
