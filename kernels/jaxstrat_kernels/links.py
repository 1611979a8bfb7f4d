"""Probabilities of binary events, in a form that can be multiplied without underflow."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels import normal


class Factor(NamedTuple):
    """The number mantissa * exp(exponent), with a mantissa of moderate size.

    A product of factors needs no logarithm, and a sum of products needs only one.
    """

    mantissa: Array
    exponent: Array

    def times(self, other: "Factor") -> "Factor":
        return Factor(self.mantissa * other.mantissa, self.exponent + other.exponent)

    @property
    def log(self) -> Array:
        return jnp.log(self.mantissa) + self.exponent


@dataclass(frozen=True)
class Probit:
    """P(event) = Phi(index)."""

    stretch: ClassVar[float] = 1.0  # the size of an index, relative to a probit's

    def probability(self, index: Array) -> Array:
        return normal.tails_to_average(index)[0]

    def factor(self, side: Array, index: Array) -> tuple[Factor, Array]:
        """P(side) and its log's slope in `index`. A side is 1, -1, or 0 for no observation."""
        mills, density = normal.mills_ratio(jnp.abs(index)), normal.density(index)
        large = 1 - density * mills
        unlikely = side * index < 0
        mantissa = jnp.where(unlikely, normal.DENSITY_AT_ZERO * mills, large)
        exponent = jnp.where(unlikely, -0.5 * index * index, 0)
        score = side * jnp.where(unlikely, 1, density) / jnp.where(unlikely, mills, large)
        return Factor(jnp.where(side == 0, 1, mantissa), exponent), score

    def log_probability(self, side: Array, index: Array) -> Array:
        return _log_probit(side, index)

    def mills(self, side: Array, index: Array) -> Array:
        """The slope of `log_probability`, which is also the mean of `latent_residual`."""
        return _mills(side, index)

    def latent_residual(self, uniform: Array, side: Array, index: Array) -> Array:
        """Albert and Chib's (1993) latent variable, less its mean `index`."""
        return -side * normal.draw_below(uniform, side * index)


# Differentiating the polynomial behind these would be slower and less accurate.
_mills: jax.custom_jvp[Array] = jax.custom_jvp(lambda side, index: Probit().factor(side, index)[1])
_mills.defjvps(None, lambda change, mills, _, index: -change * mills * (mills + index))
_log_probit = jax.custom_jvp(lambda side, index: Probit().factor(side, index)[0].log)
_log_probit.defjvps(None, lambda change, _, side, index: change * _mills(side, index))


@dataclass(frozen=True)
class Logit:
    """P(event) = 1 / (1 + exp(-index))."""

    stretch: ClassVar[float] = 1.7

    def probability(self, index: Array) -> Array:
        return jax.nn.sigmoid(index)

    def factor(self, side: Array, index: Array) -> tuple[Factor, Array]:
        """P(side) and its log's slope in `index`. A side is 1, -1, or 0 for no observation."""
        odds = jnp.exp(-jnp.abs(index))
        large = 1 / (1 + odds)
        signed = side * index
        score = side * jnp.where(signed < 0, large, odds * large)
        return Factor(jnp.where(side == 0, 1, large), jnp.minimum(signed, 0)), score
