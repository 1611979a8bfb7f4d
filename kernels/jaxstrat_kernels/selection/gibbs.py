"""One sweep of data augmentation: every probit's latent variable, then all the coefficients."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxstrat_kernels.links import Probit
from jaxstrat_kernels.random import block_uniforms, draw_coefficients, generator
from jaxstrat_kernels.selection.joint import from_uniforms, lattice, row_root, unfold
from jaxstrat_kernels.selection.model import Data, Model, Parameters, Rows, by_arm

POINTS = 2  # of the lattice that a chain keeps for each row: an antithetic pair


def sweep(model: Model, key: Array, vector: Array, data: Data) -> tuple[Array, tuple[Array, ...]]:
    """The new parameters and latents. Each row must be one unit."""
    blocks, size = data.blocks.rows, model.first_scale
    parameters = model.split(vector.astype(blocks.weight.dtype))

    def augment(block: tuple[Rows, Sequence[Array], Array]) -> tuple[list[Array], Array, Array]:
        rows, latents, number = block
        chooser, *fresh, last = block_uniforms(key, number, 2 + len(latents), rows.weight)
        uniforms = _refresh(model, parameters, rows, latents, fresh, chooser)
        _, errors, indices = unfold(model, parameters, rows, from_uniforms([*uniforms, last]))
        utilities = list(map(jnp.add, indices, errors[model.probits.start :]))
        return utilities, *_regression(model, parameters, rows, errors)

    numbers = jnp.arange(len(blocks.weight))
    utilities, *sums = lax.map(augment, (blocks, data.latents, numbers))
    gram, score = (part.sum(0, dtype=vector.dtype) for part in sums)
    noise = ndtri(jax.random.uniform(generator(key), (size,), jnp.float32, minval=2**-25))
    assert data.prior_sd is not None
    drawn = draw_coefficients(noise, vector[:size], gram, score, jnp.zeros(size), data.prior_sd)
    vector = vector.at[:size].set(drawn)
    if not data.latents:
        return vector, ()
    moved = model.split(vector.astype(blocks.weight.dtype))
    return vector, lax.map(lambda block: _as_latents(model, moved, *block), (blocks, utilities))


def _refresh(
    model: Model,
    parameters: Parameters,
    rows: Rows,
    latents: Sequence[Array],
    fresh: Sequence[Array],
    chooser: Array,
) -> list[Array]:
    """For each row, one of the kept points or of as many fresh ones, by weight."""
    if not latents:
        return []
    points = [
        jnp.vstack(pair)
        for pair in zip(lattice(latents, POINTS), lattice(fresh, POINTS), strict=True)
    ]
    log_weights = unfold(model, parameters, rows, from_uniforms([*points, chooser])).log_weight
    cumulative = jnp.cumsum(jnp.exp(log_weights - log_weights.max(0)), 0)
    chosen = jnp.sum(cumulative[:-1] <= chooser * cumulative[-1], 0)
    return [lax.select_n(chosen, *uniforms) for uniforms in points]


def _regression(
    model: Model, parameters: Parameters, rows: Rows, errors: Sequence[Array]
) -> tuple[Array, Array]:
    """The Gram matrix and score of the independent errors, as functions of the coefficients."""
    root, terms = row_root(model, parameters, rows), list[Array]()
    gram, score = jnp.zeros((), rows.weight.dtype), jnp.zeros((), rows.weight.dtype)
    for k, (design, error) in enumerate(zip(rows.designs, errors, strict=True)):
        before = sum(model.widths[:k])
        placed = jnp.pad(design, ((before, model.first_scale - before - len(design)), (0, 0)))
        defined = jnp.abs(rows.responses[k]) if k in model.probits else rows.observed
        if k not in model.probits:
            placed *= by_arm(jnp.exp(-parameters.log_scales), rows.arm)
        terms.append(defined * (placed - sum(map(jnp.multiply, root[k], terms))) / root[k][k])
        gram, score = gram + jnp.inner(terms[k], terms[k]), score + terms[k] @ error
    return gram, score


def _as_latents(
    model: Model, parameters: Parameters, rows: Rows, utilities: Sequence[Array]
) -> tuple[Array, ...]:
    """The latents that give the same latent variables under new coefficients."""
    _, errors, indices = unfold(model, parameters, rows, lambda k, _, index: utilities[k] - index)
    log_cdf = Probit().log_probability
    # A lattice doubles its latent.
    return tuple(
        -jnp.expm1(log_cdf(rows.responses[k], -errors[k]) - log_cdf(rows.responses[k], index)) / 2
        for k, index in zip(model.probits[:-1], indices, strict=False)
    )
