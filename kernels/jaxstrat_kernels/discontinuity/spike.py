"""A move for an intercept and a difference between two sides that may be exactly zero.

With a normal stand-in for each side's likelihood, the posterior of both has a closed form. A draw
from it is a Metropolis proposal, weighted by the true likelihood over the stand-in. So a move into
or out of the spike needs no term of its own, and the stand-in's precision is only tuning.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jaxstrat_kernels.control import select


class Effect(NamedTuple):
    intercept: Array  # the index below the cutoff
    difference: Array

    @property
    def indices(self) -> Array:
        return jnp.stack([self.intercept, self.intercept + self.difference])


class Hyperparameters(NamedTuple):
    mean: Array  # of the intercepts, then of the differences that are not zero
    variance: Array
    spike: Array  # the probability of no difference


class StandIn(NamedTuple):
    """For each side, a normal likelihood of its index."""

    centre: Array
    precision: Array


def move(
    uniform: Array,
    current: Effect,
    prior: Hyperparameters,
    stand_in: StandIn,
    loglik: Callable[[Array], Array],
) -> Effect:
    """`uniform` holds four draws for each effect; `loglik` takes both sides' indices."""

    def log_weight(effect: Effect) -> Array:
        squares = stand_in.precision * (effect.indices - stand_in.centre) ** 2
        return loglik(effect.indices) + 0.5 * squares.sum(0)

    proposal = _draw(uniform[:3], prior, stand_in)
    return select(
        jnp.log(uniform[3]) < log_weight(proposal) - log_weight(current), proposal, current
    )


def _draw(uniform: Array, prior: Hyperparameters, stand_in: StandIn) -> Effect:
    (below, above), (at_below, at_above) = stand_in.precision, stand_in.centre
    # The prior and the side below give an intercept. The side above then informs a difference.
    known = 1 / prior.variance[0] + below
    intercept = (prior.mean[0] / prior.variance[0] + below * at_below) / known
    gap, evidence = at_above - intercept, known * above / (known + above)

    widening = 1 + evidence * prior.variance[1]
    log_factor = 0.5 * (
        jnp.log(widening) + evidence * ((gap - prior.mean[1]) ** 2 / widening - gap**2)
    )
    log_odds = jnp.log(prior.spike) - jnp.log1p(-prior.spike) + log_factor
    slab = (prior.mean[1] + evidence * prior.variance[1] * gap) / widening
    slab += jnp.sqrt(prior.variance[1] / widening) * ndtri(uniform[1])
    difference = jnp.where(uniform[0] < jax.nn.sigmoid(log_odds), 0, slab)

    intercept += above * (gap - difference) / (known + above)
    return Effect(intercept + ndtri(uniform[2]) / jnp.sqrt(known + above), difference)
