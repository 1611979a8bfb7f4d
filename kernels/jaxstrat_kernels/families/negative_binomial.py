"""Counts with the variance mean + dispersion * mean^2. The dispersion is the family's scale."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.families.counts import Counts, stirling_remainder


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    def log_density(self, response: Array, index: Array, scale: Array) -> Array:
        mean, size, count = self.mean(index, scale), 1 / scale, jnp.maximum(response, 1e-12)
        pooled, expected = count + size, mean + size
        return (
            stirling_remainder(pooled)
            - stirling_remainder(size)
            - jnp.log1p(count * scale)
            + size * _log_ratio(pooled, expected, count - mean)
            + response * _log_ratio(mean / expected, count / pooled, _gap(mean, count, size))
        )

    def variance_ratio(self, mean: Array, scale: Array) -> Array:
        return 1 + scale * mean

    def draw(self, key: Array, index: Array, scale: Array) -> Array:
        for_rate, for_count = jax.random.split(key)
        frailty = scale * jax.random.gamma(for_rate, 1 / scale, index.shape, index.dtype)
        return jax.random.poisson(for_count, frailty * self.mean(index, scale)).astype(index.dtype)

    def log_scale_prior(self, log_scales: Array, residual_variance: Array) -> Array:
        """Exponential with mean 1."""
        return log_scales - jnp.exp(log_scales)


def _gap(mean: Array, count: Array, size: Array) -> Array:
    return size / (mean + size) * (mean - count) / (count + size)


def _log_ratio(top: Array, bottom: Array, difference: Array) -> Array:
    """Accurate both near a ratio of 1 and far from it."""
    near = jnp.abs(difference) < 0.5 * bottom
    close = jnp.log1p(jnp.where(near, difference, 0) / jnp.where(near, bottom, 1))
    return jnp.where(near, close, jnp.log(top) - jnp.log(bottom))
