"""The standard normal's tails, accurate at any distance and cheap in float32."""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erf, ndtri
from scipy.special import erfcx

DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
_PIVOT = 4.0  # the distance that maps to the middle of the polynomial's range
_DEGREE = {"float32": 9, "float64": 24}


@cache
def _mills_polynomial(degree: int) -> list[float]:
    """Interpolate (x + pivot) * Mills(x), which is smooth in s = (x - pivot) / (x + pivot)."""

    def scaled_ratio(s: Any) -> Any:
        x = _PIVOT * (1 + s) / (1 - s)
        return (x + _PIVOT) * math.sqrt(math.pi / 2) * erfcx(x / math.sqrt(2))

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled_ratio, degree))[::-1].tolist()


def mills_ratio(distance: Array) -> Array:
    """The tail beyond `distance` >= 0 over the density there. It needs no exponential."""
    reciprocal = 1 / (distance + _PIVOT)
    s = 1 - 2 * _PIVOT * reciprocal
    leading, *rest = _mills_polynomial(_DEGREE[distance.dtype.name])
    total = leading * s
    for coefficient in rest[:-1]:
        total = (total + coefficient) * s
    # XLA copies cheap arithmetic into each of its users, but stores the result of a division.
    return (total + rest[-1]) / (distance + _PIVOT)


def density(x: Array) -> Array:
    return DENSITY_AT_ZERO * jnp.exp(-0.5 * x * x)


def both_tails(x: Array) -> tuple[Array, Array]:
    """Phi(x) and Phi(-x), each with full relative accuracy."""
    positive = x >= 0
    # `where` in place of `abs` keeps the derivative right at exactly zero.
    small = density(x) * mills_ratio(jnp.where(positive, x, -x))
    return jnp.where(positive, 1 - small, small), jnp.where(positive, small, 1 - small)


def tails_to_average(x: Array) -> tuple[Array, Array]:
    """`both_tails` for averages over rows, where in float32 an absolute error of 1e-7 will do."""
    if x.dtype != jnp.float32:
        return both_tails(x)
    half = 0.5 * erf(x * math.sqrt(0.5))
    return jnp.maximum(0.5 + half, 1e-9), jnp.maximum(0.5 - half, 1e-9)


@jax.custom_jvp
def draw_below(uniform: Array, limit: Array) -> Array:
    """A standard normal truncated to lie below `limit`, by inverting from the small tail."""
    info = jnp.finfo(limit.dtype)
    quantile = jnp.clip((1 - uniform) * both_tails(limit)[0], info.tiny, 1 - info.epsneg)
    return jnp.minimum(ndtri(quantile), limit)


@draw_below.defjvp
def _(primals: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    """In `limit` alone."""
    (uniform, limit), draw = primals, draw_below(*primals)
    return draw, changes[1] * (1 - uniform) * jnp.exp(0.5 * (draw - limit) * (draw + limit))
