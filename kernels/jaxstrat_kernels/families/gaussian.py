"""Normal responses."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxstrat_kernels.links import Factor
from jaxstrat_kernels.normal import DENSITY_AT_ZERO


@dataclass(frozen=True)
class Gaussian:
    linear: ClassVar[bool] = True
    conjugate: ClassVar[bool] = True

    def factor(
        self, response: Array, observed: Array, index: Array, inverse_scale: Array
    ) -> tuple[Factor, Array, Array]:
        standard = (response - index) * inverse_scale
        squared = standard * standard
        mantissa = jnp.where(observed > 0, DENSITY_AT_ZERO * inverse_scale, 1)
        return Factor(mantissa, -0.5 * squared * observed), standard * inverse_scale, squared - 1

    def mean(self, index: Array) -> Array:
        return index

    def draw(self, uniform: Array, index: Array, scale: Array) -> Array:
        return index + scale * ndtri(uniform)

    def residual(self, uniform: Array, response: Array, index: Array) -> Array:
        return response - index
