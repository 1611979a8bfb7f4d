"""One sweep of data augmentation: strata, latent variables, then the conjugate blocks."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxstrat_kernels.blocks import sum_blocks
from jaxstrat_kernels.families.family import VARIANCE_RATE
from jaxstrat_kernels.links import Probit
from jaxstrat_kernels.random import GAMMA_TRIES, block_uniforms, draw_coefficients, gamma, generator
from jaxstrat_kernels.strata.likelihood import (
    by_stratum,
    draw_slots,
    in_row_precision,
    mix,
    mixture,
    total,
)
from jaxstrat_kernels.strata.model import Data, Equation, Model, Rows
from jaxstrat_kernels.strata.prior import default_terms, is_inside, log_prior


class Regressions(NamedTuple):
    """Sufficient statistics of several normal regressions, about their current coefficients."""

    gram: Array  # (regression, pair of terms): the lower triangle
    score: Array  # (regression, term): terms times residuals
    squares: Array  # (regression,): squared residuals


def sweep(model: Model, key: Array, vector: Array, data: Data) -> Array:
    """Update every conjugate block. Each row must be one unit."""
    nodes, equations = _augment(model, key, vector, data)
    normals, blocks = model.first_scale, 1 + 2 * len(model.equations)
    count = normals + blocks + 2 * GAMMA_TRIES * (model.size - normals)
    uniform = jax.random.uniform(generator(key), (count,), jnp.float32, minval=2**-25)
    noise, thresholds, tries = jnp.split(uniform, [normals, normals + blocks])
    noise, tries = ndtri(noise), tries.reshape(2, GAMMA_TRIES, model.size - normals)

    def update(vector: Array, span: slice, values: Array, block: int) -> Array:
        proposal = lax.dynamic_update_slice(vector, values, (span.start,))
        return _obey_user(model, jnp.log(thresholds[block]), vector, proposal, data)

    if nodes is not None:
        values = _draw_membership(model, noise, vector, nodes, data)
        vector = update(vector, slice(0, None), values, 0)
    for k, cells in equations.items():
        equation, scales = model.equations[k], model.scale_spans[k]
        if equation.scales:
            own = tries[..., scales.start - normals : scales.stop - normals]
            values = _draw_log_scales(equation, own, cells, data.prior.residual_variance[k])
            vector = update(vector, scales, values, 1 + 2 * k)
        values = _draw_outcome(model, k, noise, vector, cells, data)
        vector = update(vector, model.coefficient_spans[k], values, 2 + 2 * k)
    return vector


def _augment(
    model: Model, key: Array, vector: Array, data: Data
) -> tuple[Regressions | None, dict[int, Regressions]]:
    """Impute strata and latent variables; sum them up for each membership node and each cell."""
    parameters = in_row_precision(model, vector, data)
    conjugate = {k: one for k, one in enumerate(model.equations) if one.family.conjugate}

    def summand(rows: Rows, block: Array) -> tuple[Regressions | None, dict[int, Regressions]]:
        binary = [k for k, equation in conjugate.items() if not equation.scales]
        count = 1 + model.nodes * model.membership.conjugate + len(binary)
        uniforms = block_uniforms(key, block, count, rows.weight)
        mixed = mixture(model, parameters, rows)
        slots = draw_slots(uniforms[0], mixed.posterior)
        nodes, equations, members = None, {}, by_stratum(model, slots, rows)
        if model.membership.conjugate:
            sides = [mix(slots, (slot.path[k] for slot in rows.slots)) for k in range(model.nodes)]
            latents = map(Probit().latent_residual, uniforms[1:], sides, mixed.membership_indices)
            at_risk = [jnp.abs(side) * rows.weight for side in sides]
            nodes = _regressions(at_risk, latents, rows.membership_terms)
        for k, equation in conjugate.items():
            response = rows.responses[k]
            index = mix(slots, (part.fitted[k].linear_index for part in mixed.components))
            uniform = uniforms.pop() if k in binary else uniforms[0]  # a normal one ignores it
            residual = equation.family.residual(uniform, response.value, index)
            seen = rows.weight * response.observed
            in_cell = [members[s] * (rows.assigned == arm) * seen for s, arm in equation.cells]
            moves = zip(equation.parents, response.directions, strict=True)
            terms = total([response.terms, *(rows.responses[p].value * move for p, move in moves)])
            equations[k] = _regressions(in_cell, [residual] * len(in_cell), terms)
        return nodes, equations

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
    model: Model, number: int, noise: Array, vector: Array, cells: Regressions, data: Data
) -> Array:
    equation, span = model.equations[number], model.coefficient_spans[number]
    index = np.array(equation.coefficient_index)
    precision = jnp.ones(len(index))
    if equation.scales:
        precision = jnp.exp(-2 * vector[model.scale_spans[number]])[np.array(equation.scale_index)]
    size = equation.coefficients
    gram = jnp.zeros((size, size)).at[index[:, :, None], index[:, None, :]]
    score = jnp.zeros(size).at[index]
    return draw_coefficients(
        noise[span],
        vector[span],
        gram.add(precision[:, None, None] * _full_gram(cells)),
        score.add(precision[:, None] * cells.score),
        data.prior.mean[span],
        data.prior.sd[span],
    )


def _draw_log_scales(
    equation: Equation, uniform: Array, cells: Regressions, residual_variance: Array
) -> Array:
    pool = jnp.asarray(np.eye(equation.scales)[list(equation.scale_index)].T)
    shape = 1 + 0.5 * pool @ cells.gram[:, 0]
    rate = VARIANCE_RATE * residual_variance + 0.5 * pool @ cells.squares
    return 0.5 * jnp.log(rate / gamma(uniform, shape))


def _obey_user(model: Model, threshold: Array, vector: Array, proposal: Array, data: Data) -> Array:
    """A draw under the default prior is a Metropolis proposal under the user's prior and limits."""
    if data.box is None and not data.prior.custom:
        return proposal

    def excess(point: Array) -> Array:
        return log_prior(model, point, data) - default_terms(model, point, data.prior).sum()

    accept = is_inside(proposal, data.box) & (threshold < excess(proposal) - excess(vector))
    return jnp.where(accept, proposal, vector)
