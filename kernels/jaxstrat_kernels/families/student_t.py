"""Responses with Student's t distribution."""

import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.families.family import Family


@dataclass(frozen=True)
class StudentT(Family):
    df: float
    linear: ClassVar[bool] = True

    def log_density(self, response: Array, index: Array, scale: Array) -> Array:
        half = self.df / 2
        constant = math.lgamma(half + 0.5) - math.lgamma(half) - 0.5 * math.log(math.pi * self.df)
        distance = jnp.log1p(((response - index) / scale) ** 2 / self.df)
        return constant - jnp.log(scale) - (half + 0.5) * distance

    def mean(self, index: Array, scale: Array) -> Array:
        return index

    def draw(self, key: Array, index: Array, scale: Array) -> Array:
        """By Bailey's (1994) polar method, which compiles far faster than a gamma draw."""
        radial, angular = jax.random.uniform(key, (2, *index.shape), index.dtype)
        radius = jnp.sqrt(self.df * jnp.expm1(-2 / self.df * jnp.log1p(-radial)))
        return index + scale * radius * jnp.cos(2 * math.pi * angular)
