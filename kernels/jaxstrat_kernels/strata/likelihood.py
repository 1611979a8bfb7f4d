"""The likelihood with the strata summed out, and its gradient."""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.blocks import Blocks, sum_blocks
from jaxstrat_kernels.strata.model import Model, Parameters, Rows

_NEVER = -1e30  # the exponent of a closed slot; finite, so that a product with 0 is 0


class Mixture(NamedTuple):
    """A block of rows under one set of parameters."""

    loglik: Array  # (row,)
    posterior: Array  # (slot, row) the probability of each slot's stratum, given the row
    membership_index: Array  # (node, row)
    outcome_index: Array  # (slot, row)
    membership_score: Array  # (slot, node, row)
    outcome_score: Array  # (slot, row)
    scale_score: Array  # (slot, row)


def in_row_precision(model: Model, vector: Array, blocks: Blocks) -> Parameters:
    return model.split(vector.astype(blocks.rows.weight.dtype))


def mixture(model: Model, parameters: Parameters, rows: Rows) -> Mixture:
    """Weigh the strata that each row allows."""
    membership_index = parameters.membership @ rows.membership_terms
    outcome_index = jnp.tensordot(parameters.coefficients, rows.design, 1)
    inverse_scale = jnp.tensordot(jnp.exp(-parameters.log_scales), rows.scale_design, 1)

    share, membership_score = model.membership.factor(rows.path, membership_index)
    density, outcome_score, scale_score = model.family.factor(
        rows.response, rows.observed, outcome_index, inverse_scale
    )
    joint = share.times(density)
    exponent = joint.exponent + _NEVER * rows.closed
    # Slots are few, and XLA fuses these unrolled sums where it would not fuse a reduction.
    largest = reduce(jnp.maximum, exponent)
    terms = joint.mantissa * jnp.exp(exponent - largest)
    total = reduce(jnp.add, terms)
    return Mixture(
        jnp.log(total) + largest,
        terms / total,
        membership_index,
        outcome_index,
        membership_score,
        outcome_score,
        scale_score,
    )


def loglik_and_gradient(model: Model, vector: Array, blocks: Blocks) -> tuple[Array, Array]:
    """By Fisher's identity, the gradient is the posterior mean of the complete-data score."""
    parameters = in_row_precision(model, vector, blocks)

    def summand(rows: Rows, _: Array) -> tuple[Array, Array]:
        mixed = mixture(model, parameters, rows)
        weight = mixed.posterior * rows.weight
        by_node = reduce(jnp.add, weight[:, None] * mixed.membership_score)
        gradient = [
            jnp.inner(by_node, rows.membership_terms).ravel(),
            _against(weight * mixed.outcome_score, rows.design),
            _against(weight * mixed.scale_score, rows.scale_design),
        ]
        return mixed.loglik @ rows.weight, jnp.concatenate(gradient)

    return sum_blocks(summand, blocks, vector.dtype)


def _against(score: Array, design: Array) -> Array:
    return jnp.inner(score.ravel(), design.reshape(len(design), score.size))


def draw_slots(uniform: Array, posterior: Array) -> Array:
    """Impute each row's stratum, as indicators shaped (slot, row)."""
    chosen, found, cumulative = [], jnp.zeros_like(uniform, bool), jnp.zeros_like(uniform)
    # Open slots come first. Going backwards leaves any rounding error to slot 0, always open.
    for probability in posterior[:0:-1]:
        cumulative = cumulative + probability
        chosen.append(~found & (uniform < cumulative))
        found = found | chosen[-1]
    return jnp.stack([~found, *chosen[::-1]]).astype(posterior.dtype)


def by_stratum(model: Model, by_slot: Array, rows: Rows) -> Array:
    """Move values from (slot, row) to (stratum, row)."""
    numbers = jnp.arange(model.strata, dtype=rows.stratum.dtype)[:, None]
    return reduce(jnp.add, jnp.where(rows.stratum[:, None] == numbers, by_slot[:, None], 0))
