"""The hierarchical spike-and-slab model of one window (Li, Mattei and Mealli 2015).

Each *term* is a continuous covariate or one probit of a discrete one. The data enter only through
sums, so a sweep takes the same time at any number of rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxstrat_kernels import normal
from jaxstrat_kernels.discontinuity import spike
from jaxstrat_kernels.discontinuity.spike import Effect, Hyperparameters, StandIn
from jaxstrat_kernels.families.family import VARIANCE_RATE
from jaxstrat_kernels.links import Probit
from jaxstrat_kernels.random import GAMMA_TRIES, gamma, generator

# The stand-ins' precisions, relative to the likelihood's. The wider serve rare events.
_TUNING = (0.0, 0.02, 0.2, 1.0)


class Sums(NamedTuple):
    """Shaped (side, term). A continuous term is standardised within the window."""

    size: Array
    mean: Array
    squares: Array  # about that mean
    is_binary: Array  # (term,)


class Hyperprior(NamedTuple):
    """Each pair is for the intercepts, then for the differences."""

    mean_sd: Array  # of a normal about 0
    variance_shape: Array  # of an inverse gamma
    variance_rate: Array
    spike: Array  # the two shapes of a beta


def sweep(
    key: Array, effect: Effect, mean: Array, sums: Sums, prior: Hyperprior
) -> tuple[Effect, Hyperparameters]:
    """`mean` is the hyperparameter of that name. The others are drawn afresh."""
    terms, for_gammas = len(sums.is_binary), 2 * GAMMA_TRIES + 1
    shape = (for_gammas + 1 + 4 * len(_TUNING), terms + 4)
    uniform = jax.random.uniform(generator(key), shape, minval=1e-15)
    hyperparameters, variance = _draw_scales(uniform[: for_gammas + 1], effect, mean, sums, prior)
    matched = _stand_in(sums, variance)

    def loglik(indices: Array) -> Array:
        events = Probit().log_probability(jnp.ones(()), indices) * sums.mean
        others = Probit().log_probability(-jnp.ones(()), indices) * (1 - sums.mean)
        normals = -0.5 * (indices - sums.mean) ** 2 / variance
        return jnp.sum(sums.size * jnp.where(sums.is_binary, events + others, normals), 0)

    def try_one(current: Effect, own: tuple[Array, Array]) -> tuple[Effect, None]:
        stand_in = matched._replace(precision=own[0] * matched.precision)
        return spike.move(own[1], current, hyperparameters, stand_in, loglik), None

    dice = uniform[for_gammas + 1 :, :terms].reshape(-1, 4, terms)
    return jax.lax.scan(try_one, effect, (jnp.array(_TUNING), dice))[0], hyperparameters


def start(sums: Sums, apart: Array) -> Effect:
    """With every difference at its estimate if `apart`, and otherwise at zero."""
    below, above = _stand_in(sums, jnp.ones(())).centre
    return Effect(below, apart * (above - below))


def _draw_scales(
    uniform: Array, effect: Effect, mean: Array, sums: Sums, prior: Hyperprior
) -> tuple[Hyperparameters, Array]:
    """The hyperparameters, and each continuous term's residual variance."""
    values = jnp.stack(effect)
    counted = jnp.stack([jnp.ones_like(effect.difference), effect.difference != 0])
    number = counted.sum(1)  # the slab learns only from the differences that are in it
    shapes = jnp.concatenate(
        [
            prior.spike + jnp.stack([number[0] - number[1], number[1]]),
            prior.variance_shape + number / 2,
            1 + sums.size.sum(0) / 2,
        ]
    )
    # A gamma of any shape is one of that shape plus 1, times a power of a uniform.
    draws = gamma(uniform[:-2].reshape(2, GAMMA_TRIES, -1), shapes + 1) * uniform[-2] ** (
        1 / shapes
    )

    spread = jnp.sum(counted * (values - mean[:, None]) ** 2, 1)
    variance = (prior.variance_rate + spread / 2) / draws[2:4]
    precision = prior.mean_sd**-2 + number / variance
    mean = jnp.sum(counted * values, 1) / variance / precision
    mean += ndtri(uniform[-1, :2]) / jnp.sqrt(precision)
    residuals = jnp.sum(sums.squares + sums.size * (sums.mean - effect.indices) ** 2, 0)
    hyperparameters = Hyperparameters(mean, variance, draws[0] / draws[:2].sum())
    return hyperparameters, (VARIANCE_RATE + residuals / 2) / draws[4:]


def _stand_in(sums: Sums, variance: Array) -> StandIn:
    """For a continuous term it is the likelihood itself."""
    share = (jnp.clip(sums.mean, 0, 1) * sums.size + 0.5) / (sums.size + 1)
    probit = ndtri(share)
    information = normal.density(probit) ** 2 / (share * (1 - share))
    return StandIn(
        jnp.where(sums.is_binary, probit, sums.mean),
        sums.size * jnp.where(sums.is_binary, information, 1 / variance),
    )
