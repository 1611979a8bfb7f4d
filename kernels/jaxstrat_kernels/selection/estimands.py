"""Coefficients, the effect, scales and correlations, in that order and in the user's units."""

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.blocks import sum_blocks
from jaxstrat_kernels.links import Probit
from jaxstrat_kernels.selection.correlation import correlations
from jaxstrat_kernels.selection.model import Counterfactuals, Data, Model


def report(model: Model, vector: Array, data: Data) -> Array:
    parameters = model.split(vector)
    return jnp.concatenate(
        [
            from_coefficients(model, vector[: model.first_scale], data),
            data.units.response_scale * jnp.exp(parameters.log_scales),
            correlations(model, parameters.dependence).ravel(),
        ]
    )


def from_coefficients(model: Model, coefficients: Array, data: Data) -> Array:
    """The coefficients, and then the average effect over the sample's covariates if it has one."""
    own = data.units.matrix @ coefficients + data.units.shift
    if data.counterfactuals is None:
        return own

    def summand(rows: Counterfactuals, _: Array) -> Array:
        outcome = coefficients[: model.widths[0]].astype(rows.weight.dtype)
        means = [outcome @ rows.control, outcome @ rows.treated]
        control, treated = means if model.scales else map(Probit().probability, means)
        return (treated - control) @ rows.weight

    total = sum_blocks(summand, data.counterfactuals, coefficients.dtype)
    return jnp.append(own, data.units.response_scale * total / data.size)
