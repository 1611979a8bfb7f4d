"""The joint density of a row's responses, for any number of equations.

The errors are unfolded one at a time, each given those before it. A probit's is a truncated normal
made from a uniform *latent*, and the product of the probabilities met on the way averages over
the latents to the likelihood (Geweke 1989). The last probit needs no latent. A density that keeps
the latents as parameters therefore has the exact posterior as its margin.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.blocks import sum_blocks
from jaxstrat_kernels.links import Probit
from jaxstrat_kernels.selection import correlation
from jaxstrat_kernels.selection.correlation import Root
from jaxstrat_kernels.selection.model import Data, Model, Parameters, Rows, by_arm

_STRIDES = (1, 7, 3, 5)  # of a lattice, for each latent
MAX_PROBITS = len(_STRIDES) + 1
_EDGE = 2**-24


class Unfolded(NamedTuple):
    log_weight: Array
    errors: list[Array]  # independent and standard, for each equation
    indices: list[Array]  # for each probit, given the errors before it


def row_root(model: Model, parameters: Parameters, rows: Rows) -> Root:
    """Each row's factor of the errors' correlations."""
    seen = correlation.root(model, parameters.dependence)
    return [
        [
            jnp.where(rows.observed > 0, by_arm(one, rows.arm), by_arm(other, rows.arm))
            for one, other in zip(*pair, strict=True)
        ]
        for pair in zip(seen, correlation.without_outcome(seen), strict=True)
    ]


def unfold(
    model: Model, parameters: Parameters, rows: Rows, error: Callable[[int, Array, Array], Array]
) -> Unfolded:
    """`error(number, side, index)` supplies the error of each probit, numbered from 0."""
    means = list(map(jnp.matmul, parameters.coefficients, rows.designs))
    root, errors, indices = row_root(model, parameters, rows), [], []
    log_weight = jnp.zeros_like(rows.weight)
    if model.scales:
        errors = [
            (rows.responses[0] - means[0]) * by_arm(jnp.exp(-parameters.log_scales), rows.arm)
        ]
        constant = by_arm(parameters.log_scales, rows.arm) + 0.5 * math.log(2 * math.pi)
        log_weight = -0.5 * errors[0] ** 2 - rows.observed * constant
    for number, k in enumerate(model.probits):
        indices.append(sum(map(jnp.multiply, root[k], errors), means[k]) / root[k][k])
        log_weight += Probit().log_probability(rows.responses[k], indices[-1])
        errors.append(error(number, rows.responses[k], indices[-1]))
    return Unfolded(log_weight, errors, indices)


def from_uniforms(uniforms: Sequence[Array]) -> Callable[[int, Array, Array], Array]:
    return lambda number, side, index: Probit().latent_residual(uniforms[number], side, index)


def lattice(latents: Sequence[Array], points: int) -> list[Array]:
    """Uniforms spread evenly from each latent, shaped (point, row). Two points are antithetic.

    Their average weight varies far less than one's, so the parameters are hardly tied to it.
    """
    return [
        jnp.clip(
            1 - jnp.abs(2 * ((latent + stride / points * _count(points, latent)) % 1) - 1),
            _EDGE,
            1 - _EDGE,
        )
        for latent, stride in zip(latents, _STRIDES, strict=False)
    ]


def _count(points: int, like: Array) -> Array:
    return jnp.arange(points, dtype=like.dtype)[:, None]


def loglik_and_gradient(
    model: Model, points: int, vector: Array, data: Data
) -> tuple[Array, Array]:
    """Given the latents. It is the likelihood itself with one probit, or with many `points`."""

    def loglik(vector: Array, rows: Rows, latents: Sequence[Array]) -> Array:
        uniforms = [*lattice(latents, points), rows.weight]  # the last error is never used
        by_row = unfold(model, model.split(vector), rows, from_uniforms(uniforms)).log_weight
        if latents:
            by_row = jax.nn.logsumexp(by_row, 0) - math.log(points)
        return by_row @ rows.weight

    rounded = vector.astype(data.blocks.rows.weight.dtype)
    blocks = data.blocks._replace(rows=(data.blocks.rows, data.latents))
    return sum_blocks(
        lambda block, _: jax.value_and_grad(loglik)(rounded, *block), blocks, vector.dtype
    )
