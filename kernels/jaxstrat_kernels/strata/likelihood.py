"""The likelihood with the strata summed out, and its gradient.

Slots and nodes are Python lists of (row,) arrays, not axes. On a CPU, XLA vectorises that layout
and runs several times slower on a stacked one.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.blocks import Blocks, sum_blocks
from jaxstrat_kernels.links import Factor
from jaxstrat_kernels.strata.model import Model, Parameters, Rows, Slot

_NEVER = -1e30  # the exponent of a closed slot; finite, so that a product with 0 is 0


class Component(NamedTuple):
    """One slot's stratum, as an explanation of each row."""

    joint: Factor  # of the stratum and the response
    outcome_index: Array
    membership_scores: Sequence[Array]  # the slopes of the log of `joint`
    outcome_score: Array
    scale_score: Array


class Mixture(NamedTuple):
    loglik: Array
    posterior: list[Array]  # each slot's probability, given the row
    components: list[Component]
    membership_indices: list[Array]


def total(terms: Iterable[Array]) -> Array:
    return reduce(jnp.add, terms)


def mix(weights: Sequence[Array], values: Iterable[Array]) -> Array:
    return total(weight * value for weight, value in zip(weights, values, strict=True))


def in_row_precision(model: Model, vector: Array, blocks: Blocks) -> Parameters:
    return model.split(vector.astype(blocks.rows.weight.dtype))


def linear_index(coefficients: Array, terms: Array) -> Array:
    """An intercept alone stays one number, and so does all that is computed from it."""
    return coefficients[0] if len(terms) == 1 else coefficients @ terms


def _select(values: Array, indicators: Array) -> Array:
    """`values @ indicators`. For a few values, the unrolled sum is cheaper than a product."""
    return mix(list(values), indicators) if 0 < len(values) <= 4 else values @ indicators


def membership_indices(parameters: Parameters, rows: Rows) -> list[Array]:
    return [linear_index(node, rows.membership_terms) for node in parameters.membership]


def mixture(model: Model, parameters: Parameters, rows: Rows) -> Mixture:
    """Weigh the strata that each row allows."""
    indices = membership_indices(parameters, rows)
    inverse_scales = jnp.exp(-parameters.log_scales)

    def component(slot: Slot) -> Component:
        share, membership_scores = model.membership.factor(slot.path, indices)
        index = parameters.coefficients @ slot.design
        density, *scores = model.family.factor(
            rows.response, rows.observed, index, _select(inverse_scales, slot.scale_design)
        )
        mantissa, exponent = share.times(density)
        joint = Factor(mantissa, exponent + _NEVER * slot.closed)
        return Component(joint, index, membership_scores, *scores)

    components = [component(slot) for slot in rows.slots]
    largest = reduce(jnp.maximum, (part.joint.exponent for part in components))
    terms = [part.joint.mantissa * jnp.exp(part.joint.exponent - largest) for part in components]
    likelihood = total(terms)
    inverse = 1 / likelihood
    posterior = [term * inverse for term in terms]
    return Mixture(jnp.log(likelihood) + largest, posterior, components, indices)


def loglik_and_gradient(model: Model, vector: Array, blocks: Blocks) -> tuple[Array, Array]:
    """By Fisher's identity, the gradient is the posterior mean of the complete-data score."""
    parameters = in_row_precision(model, vector, blocks)

    def summand(rows: Rows, _: Array) -> tuple[Array, Array]:
        mixed = mixture(model, parameters, rows)
        weights = [posterior * rows.weight for posterior in mixed.posterior]
        by_node = zip(*(part.membership_scores for part in mixed.components), strict=True)
        by_slot = list(zip(weights, mixed.components, rows.slots, strict=True))
        gradient = [
            *(jnp.inner(mix(weights, scores), rows.membership_terms) for scores in by_node),
            total(jnp.inner(w * part.outcome_score, slot.design) for w, part, slot in by_slot),
            total(jnp.inner(w * part.scale_score, slot.scale_design) for w, part, slot in by_slot),
        ]
        return mixed.loglik @ rows.weight, jnp.concatenate(gradient)

    return sum_blocks(summand, blocks, vector.dtype)


def draw_slots(uniform: Array, posterior: Sequence[Array]) -> list[Array]:
    """Impute each row's stratum, as an indicator for each slot."""
    # Open slots come first. Counting from the end leaves any rounding to slot 0, always open.
    reached = [uniform < total(posterior[slot:]) for slot in range(1, len(posterior))]
    everywhere = jnp.ones_like(uniform, bool)
    pairs = pairwise([everywhere, *reached, ~everywhere])
    return [(here & ~beyond).astype(uniform.dtype) for here, beyond in pairs]


def by_stratum(model: Model, by_slot: Sequence[Array], rows: Rows) -> list[Array]:
    return [mix(by_slot, (slot.stratum == k for slot in rows.slots)) for k in range(model.strata)]
