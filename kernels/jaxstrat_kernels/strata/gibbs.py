"""One sweep of data augmentation: strata, latent variables, then the conjugate blocks."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxstrat_kernels.blocks import sum_blocks
from jaxstrat_kernels.families.gaussian import VARIANCE_RATE
from jaxstrat_kernels.links import Probit
from jaxstrat_kernels.random import GAMMA_TRIES, block_uniforms, draw_coefficients, gamma, generator
from jaxstrat_kernels.strata.likelihood import (
    by_stratum,
    draw_slots,
    in_row_precision,
    mix,
    mixture,
)
from jaxstrat_kernels.strata.model import Data, Model, Rows
from jaxstrat_kernels.strata.prior import default_terms, is_inside, log_prior


class Regressions(NamedTuple):
    """Sufficient statistics of several normal regressions, about their current coefficients."""

    gram: Array  # (regression, pair of terms): the lower triangle
    score: Array  # (regression, term): terms times residuals
    squares: Array  # (regression,): squared residuals


def sweep(model: Model, key: Array, vector: Array, data: Data) -> Array:
    """Update every conjugate block. Each row must be one unit."""
    nodes, cells = _augment(model, key, vector, data)
    count = model.first_scale + 3 + 2 * GAMMA_TRIES * model.scales
    uniform = jax.random.uniform(generator(key), (count,), jnp.float32, minval=2**-25)
    noise, thresholds, tries = jnp.split(uniform, [model.first_scale, model.first_scale + 3])
    noise, thresholds = ndtri(noise), jnp.log(thresholds)
    first = model.first_coefficient

    def update(vector: Array, start: int, values: Array, threshold: Array) -> Array:
        proposal = lax.dynamic_update_slice(vector, values, (start,))
        return _obey_user(model, threshold, vector, proposal, data)

    if model.membership.conjugate:
        values = _draw_membership(model, noise[:first], vector, nodes, data)
        vector = update(vector, 0, values, thresholds[0])
    if model.scales:
        values = _draw_log_scales(model, tries, cells, data)
        vector = update(vector, model.first_scale, values, thresholds[1])
    if model.family.conjugate:
        values = _draw_outcome(model, noise[first:], vector, cells, data)
        vector = update(vector, first, values, thresholds[2])
    return vector


def _augment(
    model: Model, key: Array, vector: Array, data: Data
) -> tuple[Regressions, Regressions]:
    """Impute strata and latent variables; sum them up for each membership node and each cell."""
    parameters = in_row_precision(model, vector, data.blocks)

    def summand(rows: Rows, block: Array) -> tuple[Regressions | None, Regressions | None]:
        count = 1 + model.nodes * model.membership.conjugate + (not model.family.linear)
        uniforms = block_uniforms(key, block, count, rows.weight)
        mixed = mixture(model, parameters, rows)
        slots = draw_slots(uniforms[0], mixed.posterior)
        nodes = cells = None
        if model.membership.conjugate:
            sides = [mix(slots, (slot.path[k] for slot in rows.slots)) for k in range(model.nodes)]
            latents = map(Probit().latent_residual, uniforms[1:], sides, mixed.membership_indices)
            at_risk = [jnp.abs(side) * rows.weight for side in sides]
            nodes = _regressions(at_risk, latents, rows.membership_terms)
        if model.family.conjugate:
            index = mix(slots, (part.outcome_index for part in mixed.components))
            residual = model.family.residual(uniforms[-1], rows.response, index)
            members = by_stratum(model, slots, rows)
            in_cell = [members[k] * (rows.assigned == arm) * rows.weight for k, arm in model.cells]
            cells = _regressions(in_cell, [residual] * len(in_cell), rows.outcome_terms)
        return nodes, cells

    return sum_blocks(summand, data.blocks, vector.dtype)


def _regressions(masks: Iterable[Array], residuals: Iterable[Array], terms: Array) -> Regressions:
    """The products of terms are the same in every chain, so each Gram matrix is one product."""
    first, second = np.tril_indices(len(terms))
    products = terms[first] * terms[second]
    sums = [
        (jnp.inner(mask, products), jnp.inner(mask * residual, terms), mask @ residual**2)
        for mask, residual in zip(masks, residuals, strict=True)
    ]
    return Regressions(*map(jnp.stack, zip(*sums, strict=True)))


def _full_gram(regressions: Regressions) -> Array:
    size = regressions.score.shape[-1]
    row, column = np.indices((size, size))
    high, low = np.maximum(row, column), np.minimum(row, column)
    return regressions.gram[:, high * (high + 1) // 2 + low]


def _draw_membership(
    model: Model, noise: Array, vector: Array, nodes: Regressions, data: Data
) -> Array:
    noise, current, mean, sd = (
        values[: model.first_coefficient].reshape(nodes.score.shape)
        for values in (noise, vector, data.prior.mean, data.prior.sd)
    )
    return jax.vmap(draw_coefficients)(
        noise, current, _full_gram(nodes), nodes.score, mean, sd
    ).ravel()


def _draw_outcome(
    model: Model, noise: Array, vector: Array, cells: Regressions, data: Data
) -> Array:
    parameters = model.split(vector)
    index = np.array(model.coefficient_index)
    precision = jnp.ones(len(index))
    if model.scales:
        precision = jnp.exp(-2 * parameters.log_scales)[np.array(model.scale_index)]
    size = model.coefficients
    gram = jnp.zeros((size, size)).at[index[:, :, None], index[:, None, :]]
    score = jnp.zeros(size).at[index]
    mean, sd = (values[model.first_coefficient :] for values in (data.prior.mean, data.prior.sd))
    return draw_coefficients(
        noise,
        parameters.coefficients,
        gram.add(precision[:, None, None] * _full_gram(cells)),
        score.add(precision[:, None] * cells.score),
        mean,
        sd,
    )


def _draw_log_scales(model: Model, uniform: Array, cells: Regressions, data: Data) -> Array:
    pool = jnp.asarray(np.eye(model.scales)[list(model.scale_index)].T)
    shape = 1 + 0.5 * pool @ cells.gram[:, 0]
    rate = VARIANCE_RATE * data.prior.residual_variance + 0.5 * pool @ cells.squares
    return 0.5 * jnp.log(rate / gamma(uniform.reshape(2, GAMMA_TRIES, -1), shape))


def _obey_user(model: Model, threshold: Array, vector: Array, proposal: Array, data: Data) -> Array:
    """A draw under the default prior is a Metropolis proposal under the user's prior and limits."""
    if data.box is None and not data.prior.custom:
        return proposal

    def excess(point: Array) -> Array:
        return log_prior(model, point, data) - default_terms(model, point, data.prior).sum()

    accept = is_inside(proposal, data.box) & (threshold < excess(proposal) - excess(vector))
    return jnp.where(accept, proposal, vector)
