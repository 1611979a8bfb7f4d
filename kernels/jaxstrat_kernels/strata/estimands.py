"""Shares, means and effects. Both versions list them in that order, in the user's units."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat_kernels.blocks import sum_blocks
from jaxstrat_kernels.random import block_uniforms
from jaxstrat_kernels.strata.likelihood import (
    by_stratum,
    draw_slots,
    in_row_precision,
    linear_index,
    membership_indices,
    mixture,
)
from jaxstrat_kernels.strata.model import Data, Model, Parameters, Rows


def _cell_index(model: Model, parameters: Parameters, cell: int, rows: Rows) -> Array:
    coefficients = parameters.coefficients[np.array(model.coefficient_index[cell])]
    return linear_index(coefficients, rows.outcome_terms)


def population(model: Model, vector: Array, data: Data) -> Array:
    """Averages over the sample's covariates, weighted by the probability of each stratum."""
    parameters = in_row_precision(model, vector, data.blocks)
    cell_stratum = np.array(model.cells)[:, 0]

    def linear_summand(rows: Rows, _: Array) -> Array:
        shares = model.membership.probabilities(membership_indices(parameters, rows))
        return _weighted_sums(shares, rows.weight * rows.outcome_terms)

    def general_summand(rows: Rows, _: Array) -> tuple[Array, Array]:
        shares = model.membership.probabilities(membership_indices(parameters, rows))
        products = [
            shares[stratum] * model.family.mean(_cell_index(model, parameters, cell, rows))
            for cell, stratum in enumerate(cell_stratum)
        ]
        return _weighted_sums(shares, rows.weight), _weighted_sums(products, rows.weight)

    if model.family.linear:
        term_totals = sum_blocks(linear_summand, data.blocks, vector.dtype)
        sizes = term_totals[:, 0]  # the intercept's column
        by_cell = model.split(vector).coefficients[np.array(model.coefficient_index)]
        totals = jnp.sum(by_cell * term_totals[cell_stratum], 1)
    else:
        sizes, totals = sum_blocks(general_summand, data.blocks, vector.dtype)
    # A stratum whose probability underflows in every row must not turn the whole draw into NaN.
    means = totals / jnp.maximum(sizes[cell_stratum], jnp.finfo(vector.dtype).tiny)
    return _assemble(model, sizes, means, data)


def finite_sample(model: Model, key: Array, vector: Array, data: Data, expected: Array) -> Array:
    """Averages over the sample's own units, imputing strata and missing potential outcomes.

    Each row must be one unit. A stratum that gets no unit keeps its `expected` values.
    """
    parameters = in_row_precision(model, vector, data.blocks)
    scales = jnp.exp(parameters.log_scales)

    def summand(rows: Rows, block: Array) -> tuple[Array, Array]:
        for_stratum, for_outcome = block_uniforms(key, block, 2, rows.weight)
        slots = draw_slots(for_stratum, mixture(model, parameters, rows).posterior)
        members = by_stratum(model, slots, rows)

        def outcome(cell: int, stratum: int, arm: int) -> Array:
            scale = scales[model.scale_index[cell]] if model.scales else scales
            imputed = model.family.draw(
                for_outcome, _cell_index(model, parameters, cell, rows), scale
            )
            seen = (rows.assigned == arm) | (stratum in model.excluded)
            return members[stratum] * jnp.where(seen, rows.response, imputed)

        outcomes = [outcome(cell, *pair) for cell, pair in enumerate(model.cells)]
        return _weighted_sums(members, rows.weight), _weighted_sums(outcomes, rows.weight)

    sizes, totals = sum_blocks(summand, data.blocks, vector.dtype)
    values = _assemble(model, sizes, totals / sizes[np.array(model.cells)[:, 0]], data)
    return jnp.where(jnp.isnan(values), expected, values)


def _weighted_sums(columns: list[Array], weights: Array) -> Array:
    """A column may be one number that holds for every row."""
    return jnp.stack([jnp.inner(x, weights) if x.ndim else x * weights.sum(-1) for x in columns])


def _assemble(model: Model, sizes: Array, means: Array, data: Data) -> Array:
    means = data.units.response_scale * means
    control, treated = np.array(list(model.contrasts.values()), int).reshape(-1, 2).T
    excluded = np.isin(list(model.contrasts), model.excluded)
    effects = jnp.where(excluded, 0, means[treated] - means[control])
    return jnp.concatenate([sizes / sizes.sum(), data.units.response_centre + means, effects])


def unit_probabilities(model: Model, vectors: Array, rows: Rows) -> Array:
    """Each row's probability of each stratum given all its data, averaged over `vectors`."""

    def add(total: Array, vector: Array) -> tuple[Array, None]:
        parameters = model.split(vector.astype(rows.weight.dtype))
        posterior = mixture(model, parameters, rows).posterior
        return total + jnp.stack(by_stratum(model, posterior, rows)), None

    zeros = jnp.zeros((model.strata, len(rows.weight)), vectors.dtype)
    return jax.lax.scan(add, zeros, vectors)[0] / len(vectors)
