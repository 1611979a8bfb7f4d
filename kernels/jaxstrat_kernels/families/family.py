"""What every outcome family offers, with defaults that suit one of location and scale."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat_kernels.links import Factor

# A variance's default prior is inverse-gamma(1, VARIANCE_RATE * the residual variance).
VARIANCE_RATE = 0.1


def log_scale_prior(log_scales: Array, residual_variance: Array) -> Array:
    log_ratio = jnp.log(VARIANCE_RATE * residual_variance) - 2 * log_scales
    return math.log(2) + log_ratio - jnp.exp(log_ratio)


class Rule(NamedTuple):
    """A quadrature. Its nodes are visited in turn, so that no array is larger than the rows."""

    steps: np.ndarray
    node: Callable[[Array], tuple[Array, Array]]  # from a step to responses and relative weights

    def average(self, function: Callable[[Array], Array], like: Array) -> Array:
        def add(sums: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], None]:
            response, weight = self.node(step)
            return (sums[0] + weight * function(response), sums[1] + weight), None

        zeros, steps = jnp.zeros_like(like), jnp.asarray(self.steps, like.dtype)
        total, weight = jax.lax.scan(add, (zeros, zeros), steps)[0]
        return total / weight


class Family(ABC):
    """The distribution of a standardised response, given its linear index and perhaps a scale.

    A family is a frozen dataclass. Fields that depend on the data are filled in as it is used.
    """

    linear: ClassVar[bool] = False  # whether `mean` is the index, so that averages are cheap

    @property
    def conjugate(self) -> bool:
        """Whether `residual` turns the family into a normal regression."""
        return False

    @abstractmethod
    def mean(self, index: Array, scale: Array) -> Array:
        """The expectation of `value`."""

    @abstractmethod
    def draw(self, key: Array, index: Array, scale: Array) -> Array:
        """Responses, shaped like `index`."""

    def log_density(self, response: Array, index: Array, scale: Array) -> Array:
        """A family defines either this or, for speed, `factor`."""
        return self.factor(response, jnp.ones_like(response), index, 1 / scale)[0].log

    def factor(
        self, response: Array, observed: Array, index: Array, inverse_scale: Array
    ) -> tuple[Factor, Array, Array]:
        """The density (1 where `observed` is 0) and its log's slopes in index and log scale."""
        ones, scale = jnp.ones_like(index), 1 / jnp.where(observed > 0, inverse_scale, 1)
        density, slopes = jax.vjp(lambda *law: self.log_density(response, *law), index, scale)
        index_score, scale_score = slopes(ones)
        return Factor(ones, observed * density), index_score, scale * scale_score

    def value(self, response: Array) -> Array:
        """What estimands average, up to a change of units."""
        return response

    def rule(self, index: Array, scale: Array) -> Rule:
        """To integrate over the responses."""

        def node(step: Array) -> tuple[Array, Array]:
            standard = 1.5 * jnp.sinh(step)  # close together in the body, far apart in the tails
            density = self.log_density(standard, jnp.zeros_like(step), jnp.ones_like(step))
            return index + scale * standard, jnp.exp(density) * jnp.cosh(step)

        return Rule(np.linspace(-3, 3, 32), node)

    def log_scale_prior(self, log_scales: Array, residual_variance: Array) -> Array:
        """The default prior's log density."""
        return log_scale_prior(log_scales, residual_variance)

    def residual(self, uniform: Array, response: Array, index: Array) -> Array:
        """The response or its imputed latent variable, less the index."""
        return response - index
