"""The likelihood with the strata summed out, and its gradient.

Slots and nodes are Python lists of (row,) arrays, not axes. On a CPU, XLA vectorises that layout
and runs several times slower on a stacked one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.blocks import sum_blocks
from jaxstrat_kernels.families.family import Family
from jaxstrat_kernels.links import Factor
from jaxstrat_kernels.strata.model import Constants, Data, Model, Placement, Response, Rows, Slot

_NEVER = -1e30  # the exponent of a closed slot; finite, so that a product with 0 is 0


class Regression(NamedTuple):
    """An equation, with its parameters on the standardised scale."""

    family: Family
    coefficients: Array
    log_scales: Array


class Parameters(NamedTuple):
    membership: list[Array]  # for each node
    regressions: list[Regression]


class Fitted(NamedTuple):
    """One equation in one slot."""

    linear_index: Array
    density: Factor
    index_score: Array  # the slopes of the log density
    scale_score: Array


class Component(NamedTuple):
    """One slot's stratum, as an explanation of each row."""

    joint: Factor  # of the stratum and the responses
    membership_scores: Sequence[Array]
    fitted: list[Fitted]


class Mixture(NamedTuple):
    loglik: Array
    posterior: list[Array]  # each slot's probability, given the row
    components: list[Component]
    membership_indices: list[Array]


def total(terms: Iterable[Array]) -> Array:
    return reduce(jnp.add, terms)


def mix(weights: Sequence[Array], values: Iterable[Array]) -> Array:
    return total(weight * value for weight, value in zip(weights, values, strict=True))


def in_row_precision(model: Model, vector: Array, data: Data) -> Parameters:
    return _bind(model, vector, data.constants, data.blocks.rows)


def _bind(model: Model, vector: Array, constants: Constants, rows: Rows) -> Parameters:
    vector, constants = jax.tree.map(lambda x: x.astype(rows.weight.dtype), (vector, constants))
    parts = zip(model.equations, constants, model.coefficient_spans, model.scale_spans, strict=True)
    return Parameters(
        model.node_coefficients(vector),
        [
            Regression(replace(equation.family, **known), vector[coefficients], vector[scales])  # type: ignore[type-var]
            for equation, known, coefficients, scales in parts
        ],
    )


def linear_index(coefficients: Array, terms: Array) -> Array:
    """An intercept alone stays one number, and so does all that is computed from it."""
    return coefficients[0] if len(terms) == 1 else coefficients @ terms


def _select(values: Array, indicators: Array) -> Array:
    """`values @ indicators`. For a few values, the unrolled sum is cheaper than a product."""
    return mix(list(values), indicators) if len(values) <= 4 else values @ indicators


def membership_indices(parameters: Parameters, rows: Rows) -> list[Array]:
    return [linear_index(node, rows.membership_terms) for node in parameters.membership]


def mixture(model: Model, parameters: Parameters, rows: Rows) -> Mixture:
    """Weigh the strata that each row allows."""
    indices = membership_indices(parameters, rows)

    def fit(regression: Regression, response: Response, placed: Placement) -> Fitted:
        index, inverse_scale = regression.coefficients @ placed.design, jnp.ones_like(rows.weight)
        if len(regression.log_scales):
            inverse_scale = _select(jnp.exp(-regression.log_scales), placed.scale_design)
        density = regression.family.factor(response.value, response.observed, index, inverse_scale)
        return Fitted(index, *density)

    def component(slot: Slot) -> Component:
        share, membership_scores = model.membership.factor(slot.path, indices)
        fitted = list(map(fit, parameters.regressions, rows.responses, slot.placements))
        mantissa, exponent = reduce(Factor.times, (one.density for one in fitted), share)
        joint = Factor(mantissa, exponent + _NEVER * slot.closed)
        return Component(joint, membership_scores, fitted)

    components = [component(slot) for slot in rows.slots]
    largest = reduce(jnp.maximum, (part.joint.exponent for part in components))
    terms = [part.joint.mantissa * jnp.exp(part.joint.exponent - largest) for part in components]
    likelihood = total(terms)
    inverse = 1 / likelihood
    posterior = [term * inverse for term in terms]
    return Mixture(jnp.log(likelihood) + largest, posterior, components, indices)


def loglik_and_gradient(model: Model, vector: Array, data: Data) -> tuple[Array, Array]:
    """By Fisher's identity, the gradient is the posterior mean of the complete-data score."""
    parameters = in_row_precision(model, vector, data)

    def summand(rows: Rows, _: Array) -> tuple[Array, Array]:
        mixed = mixture(model, parameters, rows)
        weights = [posterior * rows.weight for posterior in mixed.posterior]
        by_node = zip(*(part.membership_scores for part in mixed.components), strict=True)
        by_slot = list(zip(weights, mixed.components, rows.slots, strict=True))
        by_equation = [
            [(weight, part.fitted[k], slot.placements[k]) for weight, part, slot in by_slot]
            for k in range(len(model.equations))
        ]
        gradient = [jnp.inner(mix(weights, scores), rows.membership_terms) for scores in by_node]
        gradient += [
            total(jnp.inner(w * fitted.index_score, placed.design) for w, fitted, placed in slots)
            for slots in by_equation
        ]
        gradient += [
            total(jnp.inner(w * one.scale_score, placed.scale_design) for w, one, placed in slots)
            for slots in by_equation
        ]
        return mixed.loglik @ rows.weight, jnp.concatenate(gradient)

    return sum_blocks(summand, data.blocks, vector.dtype)


def draw_slots(uniform: Array, posterior: Sequence[Array]) -> list[Array]:
    """Impute each row's stratum, as an indicator for each slot."""
    # Open slots come first. Counting from the end leaves any rounding to slot 0, always open.
    reached = [uniform < total(posterior[slot:]) for slot in range(1, len(posterior))]
    everywhere = jnp.ones_like(uniform, bool)
    pairs = pairwise([everywhere, *reached, ~everywhere])
    return [(here & ~beyond).astype(uniform.dtype) for here, beyond in pairs]


def by_stratum(model: Model, by_slot: Sequence[Array], rows: Rows) -> list[Array]:
    return [mix(by_slot, (slot.stratum == k for slot in rows.slots)) for k in range(model.strata)]


def unit_probabilities(model: Model, vectors: Array, constants: Constants, rows: Rows) -> Array:
    """Each row's probability of each stratum given all its data, averaged over `vectors`."""

    def add(so_far: Array, vector: Array) -> tuple[Array, None]:
        posterior = mixture(model, _bind(model, vector, constants, rows), rows).posterior
        return so_far + jnp.stack(by_stratum(model, posterior, rows)), None

    zeros = jnp.zeros((model.strata, len(rows.weight)), vectors.dtype)
    return jax.lax.scan(add, zeros, vectors)[0] / len(vectors)
