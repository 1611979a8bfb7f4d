"""The log likelihood of a normal outcome and one probit, with two derivatives in closed form.

A row depends on four linear predictors: the outcome's mean, the probit's index, the log scale and
atanh(rho). Derivatives are taken in those, and matrix products carry them to the coefficients.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.blocks import sum_blocks
from jaxstrat_kernels.inference.newton import Derivatives
from jaxstrat_kernels.links import Probit
from jaxstrat_kernels.selection.model import Data, Model, Rows, arm_design, by_arm


class _ByRow(NamedTuple):
    loglik: Array
    slopes: list[Array]  # in each predictor
    curvatures: list[list[Array]]  # minus the second derivatives: the lower triangle


def _by_row(model: Model, vector: Array, rows: Rows) -> _ByRow:
    (outcome, probit), log_scales, dependence = model.split(vector)
    (response, side), seen = rows.responses, rows.observed
    precision = seen * by_arm(jnp.exp(-log_scales), rows.arm)
    cosh = jnp.where(seen > 0, by_arm(jnp.cosh(dependence[:, 0]), rows.arm), 1)
    sinh = seen * by_arm(jnp.sinh(dependence[:, 0]), rows.arm)
    residual, index = (response - outcome @ rows.designs[0]) * precision, probit @ rows.designs[1]

    # The probit's index given the outcome, and its derivatives in the four predictors.
    given = cosh * index + sinh * residual
    mean, own, scale, rho = (
        -sinh * precision,
        cosh,
        -sinh * residual,
        sinh * index + cosh * residual,
    )
    factor, mills = Probit().factor(side, given)
    bend = mills * (mills + given)

    constant = by_arm(log_scales, rows.arm) + 0.5 * math.log(2 * math.pi)
    return _ByRow(
        factor.log - seen * constant - 0.5 * residual**2,
        [
            mills * mean + residual * precision,
            mills * own,
            mills * scale + residual**2 - seen,
            mills * rho,
        ],
        [
            [bend * mean**2 + precision**2],
            [bend * own * mean, bend * own**2],
            [
                (bend * scale + mills) * mean + 2 * residual * precision,
                bend * scale * own,
                (bend * scale + mills) * scale + 2 * residual**2,
            ],
            [
                bend * rho * mean + mills * cosh * precision,
                bend * rho * own - mills * sinh,
                bend * rho * scale + mills * cosh * residual,
                bend * rho**2 - mills * seen * given,
            ],
        ],
    )


def _designs(model: Model, rows: Rows) -> list[Array]:
    return [*rows.designs, *(arm_design(n, rows.arm) for n in (model.scales, model.correlations))]


def derivatives(model: Model, vector: Array, data: Data) -> Derivatives:
    def summand(rows: Rows, _: Array) -> Derivatives:
        local = _by_row(model, vector.astype(rows.weight.dtype), rows)
        designs = _designs(model, rows)
        # One product for each predictor: its columns of the lower triangle, above its gradient.
        strips, above = [], 0
        for j, design in enumerate(designs):
            left = [designs[k] * (rows.weight * local.curvatures[k][j]) for k in range(j, 4)]
            strip = jnp.inner(jnp.vstack([*left, rows.weight * local.slopes[j]]), design)
            strips.append(jnp.pad(strip, ((above, 0), (0, 0))))
            above += len(design)
        bordered = jnp.hstack(strips)
        lower = bordered[:-1]
        information = jnp.where(jnp.tri(len(lower), dtype=bool), lower, lower.T)
        return Derivatives(local.loglik @ rows.weight, bordered[-1], information)

    return sum_blocks(summand, data.blocks, vector.dtype)


def scores(model: Model, vector: Array, rows: Rows) -> Array:
    """Each unit's gradient, shaped (parameter, row)."""
    slopes = _by_row(model, vector, rows).slopes
    return jnp.vstack(list(map(jnp.multiply, _designs(model, rows), slopes)))
