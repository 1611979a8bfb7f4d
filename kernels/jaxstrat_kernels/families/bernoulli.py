"""Responses that are 0 or 1."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.links import Factor, Logit, Probit


@dataclass(frozen=True)
class Bernoulli:
    link: Probit | Logit
    linear: ClassVar[bool] = False

    @property
    def conjugate(self) -> bool:
        return isinstance(self.link, Probit)

    def factor(
        self, response: Array, observed: Array, index: Array, inverse_scale: Array
    ) -> tuple[Factor, Array, Array]:
        factor, score = self.link.factor(observed * (2 * response - 1), index)
        return factor, score, jnp.zeros_like(score)

    def mean(self, index: Array) -> Array:
        return self.link.probability(index)

    def draw(self, uniform: Array, index: Array, scale: Array) -> Array:
        return (uniform < self.mean(index)).astype(index.dtype)

    def residual(self, uniform: Array, response: Array, index: Array) -> Array:
        return Probit().latent_residual(uniform, 2 * response - 1, index)
