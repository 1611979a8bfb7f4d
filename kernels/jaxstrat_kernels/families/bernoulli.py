"""Responses that are 0 or 1."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat_kernels.families.family import Family, Rule
from jaxstrat_kernels.links import Factor, Logit, Probit


@dataclass(frozen=True)
class Bernoulli(Family):
    link: Probit | Logit

    @property
    def conjugate(self) -> bool:
        return isinstance(self.link, Probit)

    def factor(
        self, response: Array, observed: Array, index: Array, inverse_scale: Array
    ) -> tuple[Factor, Array, Array]:
        factor, score = self.link.factor(observed * (2 * response - 1), index)
        return factor, score, jnp.zeros_like(score)

    def mean(self, index: Array, scale: Array) -> Array:
        return self.link.probability(index)

    def draw(self, key: Array, index: Array, scale: Array) -> Array:
        uniform = jax.random.uniform(key, index.shape, index.dtype)
        return (uniform < self.link.probability(index)).astype(index.dtype)

    def rule(self, index: Array, scale: Array) -> Rule:
        return Rule(np.arange(2), lambda step: (step, self.mean((2 * step - 1) * index, scale)))

    def residual(self, uniform: Array, response: Array, index: Array) -> Array:
        return Probit().latent_residual(uniform, 2 * response - 1, index)
