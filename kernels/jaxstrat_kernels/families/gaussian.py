"""Normal responses."""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxstrat_kernels.links import Factor

# A variance's default prior is inverse-gamma(1, VARIANCE_RATE * the residual variance).
VARIANCE_RATE = 0.1


def log_scale_prior(log_scales: Array, residual_variance: Array) -> Array:
    log_ratio = jnp.log(VARIANCE_RATE * residual_variance) - 2 * log_scales
    return math.log(2) + log_ratio - jnp.exp(log_ratio)


@dataclass(frozen=True)
class Gaussian:
    linear: ClassVar[bool] = True
    conjugate: ClassVar[bool] = True

    def factor(
        self, response: Array, observed: Array, index: Array, inverse_scale: Array
    ) -> tuple[Factor, Array, Array]:
        standard = (response - index) * inverse_scale
        squared = standard * standard
        # In the mantissa, the constant would round alike in every row, and the errors add up.
        exponent = -0.5 * (squared + math.log(2 * math.pi)) * observed
        density = Factor(jnp.where(observed > 0, inverse_scale, 1), exponent)
        return density, standard * inverse_scale, squared - 1

    def mean(self, index: Array) -> Array:
        return index

    def draw(self, uniform: Array, index: Array, scale: Array) -> Array:
        return index + scale * ndtri(uniform)

    def residual(self, uniform: Array, response: Array, index: Array) -> Array:
        return response - index
