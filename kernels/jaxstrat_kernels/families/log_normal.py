"""Responses that are standardised logarithms, averaged on the scale of the values themselves."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.families.gaussian import Gaussian
from jaxstrat_kernels.families.truncated_normal import TruncatedNormal

_LARGEST_LOG = 60.0  # sums of such values still fit in float32


@dataclass(frozen=True)
class LogNormal(Gaussian):
    log_sd: Any = None  # by which the logarithms were divided
    linear: ClassVar[bool] = False

    def value(self, response: Array) -> Array:
        return jnp.exp(jnp.minimum(self.log_sd * response, _LARGEST_LOG))

    def mean(self, index: Array, scale: Array) -> Array:
        return self.value(index + 0.5 * self.log_sd * scale**2)


@dataclass(frozen=True)
class TruncatedLogNormal(TruncatedNormal):
    log_sd: Any = None

    value = LogNormal.value

    def mean(self, index: Array, scale: Array) -> Array:
        scale = jnp.minimum(scale, self.widest)
        tilt = self.log_sd * scale**2
        plain, tilted = (self.window(centre, 1 / scale).mass for centre in (index, index + tilt))
        log_mean = index + 0.5 * tilt + (tilted.log - plain.log) / self.log_sd
        return self.value(jnp.clip(log_mean, self.lower, self.upper))  # type: ignore[misc]
