"""Normal responses."""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.families.family import Family
from jaxstrat_kernels.links import Factor


@dataclass(frozen=True)
class Gaussian(Family):
    linear: ClassVar[bool] = True

    @property
    def conjugate(self) -> bool:
        return True

    def factor(
        self, response: Array, observed: Array, index: Array, inverse_scale: Array
    ) -> tuple[Factor, Array, Array]:
        standard = (response - index) * inverse_scale
        squared = standard * standard
        # In the mantissa, the constant would round alike in every row, and the errors add up.
        exponent = -0.5 * (squared + math.log(2 * math.pi)) * observed
        density = Factor(jnp.where(observed > 0, inverse_scale, 1), exponent)
        return density, standard * inverse_scale, squared - 1

    def mean(self, index: Array, scale: Array) -> Array:
        return index

    def draw(self, key: Array, index: Array, scale: Array) -> Array:
        return index + scale * jax.random.normal(key, index.shape, index.dtype)
