"""Shares, means and effects. Both versions list them in that order, in the user's units."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat_kernels.blocks import sum_blocks
from jaxstrat_kernels.strata.likelihood import by_stratum, draw_slots, in_row_precision, mixture
from jaxstrat_kernels.strata.model import Data, Model, Rows


def population(model: Model, vector: Array, data: Data) -> Array:
    """Averages over the sample's covariates, weighted by the probability of each stratum."""
    parameters = in_row_precision(model, vector, data.blocks)
    by_cell = np.array(model.coefficient_index)
    cell_stratum = np.array(model.cells)[:, 0]

    def linear_summand(rows: Rows, _: Array) -> Array:
        index = parameters.membership @ rows.membership_terms
        return jnp.inner(model.membership.probabilities(index) * rows.weight, rows.outcome_terms)

    def general_summand(rows: Rows, _: Array) -> tuple[Array, Array]:
        share = model.membership.probabilities(parameters.membership @ rows.membership_terms)
        mean = model.family.mean(parameters.coefficients[by_cell] @ rows.outcome_terms)
        return share @ rows.weight, (share[cell_stratum] * mean) @ rows.weight

    if model.family.linear:
        term_totals = sum_blocks(linear_summand, data.blocks, vector.dtype)
        sizes = term_totals[:, 0]  # the intercept's column
        totals = jnp.sum(model.split(vector).coefficients[by_cell] * term_totals[cell_stratum], 1)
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
    cell_stratum, cell_arm = np.array(model.cells).T
    same_in_both_arms = np.isin(cell_stratum, model.excluded)[:, None]

    def summand(rows: Rows, block: Array) -> tuple[Array, Array]:
        slot_key, outcome_key = jax.random.split(jax.random.fold_in(key, block))
        shape, dtype = rows.weight.shape, rows.weight.dtype
        posterior = mixture(model, parameters, rows).posterior
        slots = draw_slots(jax.random.uniform(slot_key, shape, dtype), posterior)
        member = by_stratum(model, slots, rows)
        index = parameters.coefficients[np.array(model.coefficient_index)] @ rows.outcome_terms
        scale = jnp.exp(parameters.log_scales)[np.array(model.scale_index, int), None]
        imputed = model.family.draw(jax.random.normal(outcome_key, shape, dtype), index, scale)
        seen = (rows.assigned == cell_arm[:, None]) | same_in_both_arms
        outcome = jnp.where(seen, rows.response, imputed)
        return member @ rows.weight, (member[cell_stratum] * outcome) @ rows.weight

    sizes, totals = sum_blocks(summand, data.blocks, vector.dtype)
    values = _assemble(model, sizes, totals / sizes[cell_stratum], data)
    return jnp.where(jnp.isnan(values), expected, values)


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
        return total + mixture(model, parameters, rows).posterior, None

    total, _ = jax.lax.scan(add, jnp.zeros(rows.closed.shape, vectors.dtype), vectors)
    return by_stratum(model, total / len(vectors), rows)
