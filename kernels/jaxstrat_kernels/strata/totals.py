"""Sums over the sample, from which every estimand follows.

Both versions give the size of each stratum, and then for each equation the total value in each
of its cells, in the user's units. A categorical outcome's values are indicators of its levels.
"""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat_kernels.blocks import sum_blocks
from jaxstrat_kernels.random import block_generator
from jaxstrat_kernels.strata.likelihood import (
    Parameters,
    by_stratum,
    draw_slots,
    in_row_precision,
    linear_index,
    membership_indices,
    mixture,
)
from jaxstrat_kernels.strata.model import Data, Equation, Model, Rows

Cell = tuple[int, int]


def population(model: Model, vector: Array, data: Data) -> Array:
    """Expected totals at the sample's covariates."""
    parameters = in_row_precision(model, vector, data)
    linear = [k for k, one in enumerate(model.equations) if one.family.linear and not one.parents]

    def summand(rows: Rows, _: Array) -> tuple[Array, list[Array]]:
        shares = model.membership.probabilities(membership_indices(parameters, rows))

        def sums(number: int, equation: Equation) -> Array:
            if number in linear:  # of its terms, so that no cell needs a pass of its own
                return _weighted_sums(shares, rows.weight * rows.responses[number].terms)
            products = [
                shares[cell[0]] * _expected(model, parameters, rows, number, cell)
                for cell in equation.cells
            ]
            return _weighted_sums(products, rows.weight)

        totals = [sums(*pair) for pair in enumerate(model.equations)]
        return totals[linear[0]][:, 0] if linear else _weighted_sums(shares, rows.weight), totals

    sizes, totals = sum_blocks(summand, data.blocks, vector.dtype)
    for k in linear:
        equation = model.equations[k]
        by_cell = vector[model.coefficient_spans[k]][np.array(equation.coefficient_index)]
        totals[k] = jnp.sum(by_cell * totals[k][_strata(equation)], 1)
    # A stratum whose probability underflows in every row must not turn the whole draw into NaN.
    return _in_user_units(model, jnp.maximum(sizes, 1e-35), totals, data)


def _expected(model: Model, parameters: Parameters, rows: Rows, number: int, cell: Cell) -> Array:
    """Each row's expected value in a cell, integrating over the responses that it depends on."""

    def given(responses: Mapping[int, Array], unknown: list[int]) -> Array:
        def law(equation: int) -> tuple[Array, Array]:
            return _index_and_scale(model, parameters, rows, equation, cell, responses)

        if unknown:
            first, *rest = unknown
            rule = parameters.regressions[first].family.rule(*law(first))
            return rule.average(lambda x: given({**responses, first: x}, rest), rows.weight)
        *earlier, own = (
            parameters.regressions[k].family.mean(*law(k))
            for k in (*model.equations[number].after, number)
        )
        return math.prod((1 - stop for stop in earlier), start=own)

    return given({}, model.ancestors(number))


def finite_sample(model: Model, key: Array, vector: Array, data: Data) -> Array:
    """Totals over the sample's own units, imputing strata and missing potential outcomes.

    Each row must be one unit.
    """
    parameters = in_row_precision(model, vector, data)

    def summand(rows: Rows, block: Array) -> tuple[Array, list[Array]]:
        keys = iter(jax.random.split(block_generator(key, block), 1 + 2 * len(model.equations)))
        uniform = jax.random.uniform(next(keys), rows.weight.shape, rows.weight.dtype)
        slots = draw_slots(uniform, mixture(model, parameters, rows).posterior)
        members = by_stratum(model, slots, rows)
        potential: tuple[dict[int, Array], ...] = ({}, {})  # responses, by arm and equation

        def impute(number: int, arm: int) -> Array:
            equation, response = model.equations[number], rows.responses[number]
            index, scale = jnp.zeros_like(uniform), jnp.ones_like(uniform)
            for cell in (cell for cell in equation.cells if cell[1] == arm):
                law = _index_and_scale(model, parameters, rows, number, cell, potential[arm])
                index, scale = map(jnp.where, [members[cell[0]]] * 2, law, (index, scale))
            drawn = parameters.regressions[number].family.draw(next(keys), index, scale)
            excluded = sum((members[k] for k in equation.excluded), jnp.zeros_like(uniform)) > 0
            drawn = jnp.where(excluded, potential[0][number], drawn) if arm else drawn
            seen = (response.observed > 0) & ((rows.assigned == arm) | excluded)
            return jnp.where(seen, response.value, drawn)

        totals = []
        for number, equation in enumerate(model.equations):
            values = []
            for arm, responses in enumerate(potential):
                responses[number] = impute(number, arm)
                value = parameters.regressions[number].family.value(responses[number])
                values.append(math.prod((1 - responses[k] for k in equation.after), start=value))
            by_cell = [members[stratum] * values[arm] for stratum, arm in equation.cells]
            totals.append(_weighted_sums(by_cell, rows.weight))
        return _weighted_sums(members, rows.weight), totals

    sizes, totals = sum_blocks(summand, data.blocks, vector.dtype)
    return _in_user_units(model, sizes, totals, data)


def _index_and_scale(
    model: Model,
    parameters: Parameters,
    rows: Rows,
    number: int,
    cell: Cell,
    responses: Mapping[int, Array],
) -> tuple[Array, Array]:
    """An equation's in one cell, given the `responses` of its parents."""
    equation, regression = model.equations[number], parameters.regressions[number]
    place, own = equation.cells.index(cell), rows.responses[number]
    coefficients = regression.coefficients[np.array(equation.coefficient_index[place])]
    index = linear_index(coefficients, own.terms)
    for parent, direction in zip(equation.parents, own.directions, strict=True):
        index = index + responses[parent] * (coefficients @ direction)
    if not equation.scales:
        return index, jnp.ones((), index.dtype)
    return index, jnp.exp(regression.log_scales[equation.scale_index[place]])


def _strata(equation: Equation) -> np.ndarray:
    return np.array(equation.cells)[:, 0]


def _weighted_sums(columns: list[Array], weights: Array) -> Array:
    """A column may be one number that holds for every row."""
    return jnp.stack([jnp.inner(x, weights) if x.ndim else x * weights.sum(-1) for x in columns])


def _in_user_units(model: Model, sizes: Array, totals: list[Array], data: Data) -> Array:
    shift, scale = data.units.value_shift, data.units.value_scale
    converted = (
        shift[k] * sizes[_strata(equation)] + scale[k] * totals[k]
        for k, equation in enumerate(model.equations)
    )
    return jnp.concatenate([sizes, *converted])
