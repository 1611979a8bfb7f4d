"""The principal-strata model as a target for mode search and sampling."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.status import Status
from jaxstrat_kernels.strata import gibbs, totals
from jaxstrat_kernels.strata.estimands import Estimands
from jaxstrat_kernels.strata.likelihood import loglik_and_gradient
from jaxstrat_kernels.strata.model import Data, Model
from jaxstrat_kernels.strata.prior import constrain, in_user_units, log_prior, unconstrain

SCALE_FLOOR = 0.01  # of the residual sd: below it, a maximum is a spike on a few outcomes
_EXTREME = 4.5  # a standardised coefficient this large makes some probability all but 0 or 1


@dataclass(frozen=True)
class StrataTarget:
    """The posterior, or without `bayesian` the likelihood, over unconstrained positions."""

    model: Model
    estimands: Estimands
    bayesian: bool
    finite_sample: bool = False

    def starts(self, key: Array, data: Data) -> tuple[Array, Array]:
        inside = jax.vmap(lambda start: unconstrain(start, data.box, margin=0.1))(data.starts)
        return inside, data.frame

    def log_density(self, position: Array, data: Data) -> tuple[Array, Array]:
        vector, pull_back = jax.vjp(lambda point: constrain(point, data.box)[0], position)
        loglik, gradient = loglik_and_gradient(self.model, vector, data)
        prior, prior_gradient = jax.value_and_grad(self.log_prior)(position, data)
        return loglik + prior, pull_back(gradient)[0] + prior_gradient

    def coarse(self, data: Data) -> Data:
        return data._replace(blocks=data.blocks.astype(jnp.float32))

    def loglik(self, position: Array, log_density: Array, data: Data) -> Array:
        return log_density - self.log_prior(position, data) + data.units.loglik_shift

    def log_prior(self, position: Array, data: Data) -> Array:
        if not self.bayesian:
            return jnp.zeros((), position.dtype)
        vector, log_jacobian = constrain(position, data.box)
        return log_prior(self.model, vector, data) + log_jacobian

    def report(self, position: Array, data: Data, key: Array | None = None) -> Array:
        """Estimands, then parameters, then (given a key) the finite-sample estimands."""
        vector, _ = constrain(position, data.box)
        parameters = in_user_units(self.model, vector, data)
        expected = self.estimands.of(totals.population(self.model, vector, data), parameters)
        parts = [expected, parameters]
        if self.finite_sample and key is not None:
            own = totals.finite_sample(self.model, key, vector, data)
            parts.append(self.estimands.of(own, parameters, expected))
        return jnp.concatenate(parts)

    def trouble(self, position: Array, flat: Array, data: Data) -> Array:
        if self.bayesian:
            return jnp.array(Status.OK.value)
        vector, _ = constrain(position, data.box)
        floor = jnp.log(SCALE_FLOOR * jnp.sqrt(data.prior.residual_variance))
        below = [vector[span] < floor[k] for k, span in enumerate(self.model.scale_spans)]
        collapsed = jnp.concatenate(below).any()
        runaway = flat & (jnp.abs(position).max() > _EXTREME)
        return jnp.select([collapsed, runaway], [Status.COLLAPSED_SCALE, Status.BOUNDARY])

    def latents(self, data: Data) -> None:
        """A sweep imputes everything afresh, so a chain keeps nothing."""

    def given(self, latents: None, data: Data) -> Data:
        return data

    def sweep(self, key: Array, position: Array, data: Data) -> tuple[Array, None]:
        vector, _ = constrain(position, data.box)
        moved = unconstrain(gibbs.sweep(self.model, key, vector, data), data.box)
        return jnp.where(jnp.isfinite(moved).all(), moved, position), None
