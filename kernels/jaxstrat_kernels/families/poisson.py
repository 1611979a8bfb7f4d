"""Poisson counts, with a log link."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.families.counts import Counts
from jaxstrat_kernels.links import Factor


@dataclass(frozen=True)
class Poisson(Counts):
    def factor(
        self, response: Array, observed: Array, index: Array, inverse_scale: Array
    ) -> tuple[Factor, Array, Array]:
        pivot = jnp.maximum(response, 1e-12)
        gap = self.log_mean(index) - jnp.log(pivot)
        shortfall = -pivot * jnp.expm1(gap)  # the count less its mean
        density = Factor(jnp.ones_like(gap), observed * (response * gap + shortfall))
        return density, shortfall, jnp.zeros_like(gap)

    def variance_ratio(self, mean: Array, scale: Array) -> Array:
        return jnp.ones_like(mean)

    def draw(self, key: Array, index: Array, scale: Array) -> Array:
        return jax.random.poisson(key, self.mean(index, scale)).astype(index.dtype)
