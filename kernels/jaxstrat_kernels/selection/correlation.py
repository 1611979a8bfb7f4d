"""The errors' correlations, from free numbers. A root is a list of rows of arrays over arms."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat_kernels.selection.model import Model

Root = list[list[Array]]
_CONCENTRATION = 2.0  # of the prior; with two equations its density is 1 - rho ** 2


def root(model: Model, dependence: Array) -> Root:
    """The Cholesky factor, built up from partial correlations."""
    rows = [[jnp.ones_like(dependence[:, 0])] for _ in range(model.equations)]
    for number, (_, second) in enumerate(model.pairs):
        left, own = rows[second].pop(), dependence[:, number]
        rows[second] += [left * jnp.tanh(own), left / jnp.cosh(own)]
    return rows


def without_outcome(full: Root) -> Root:
    """The factor for a unit whose outcome is unseen: its first column is rotated into the rest."""
    rows = [list(row) for row in full]
    for k in range(1, len(rows)):
        length = jnp.sqrt(rows[k][0] ** 2 + rows[k][k] ** 2)
        cosine, sine = rows[k][k] / length, rows[k][0] / length
        for row in rows[k:]:
            row[0], row[k] = cosine * row[0] - sine * row[k], sine * row[0] + cosine * row[k]
    return rows


def correlations(model: Model, dependence: Array) -> Array:
    """Shaped (arm, pair)."""
    rows = root(model, dependence)
    return jnp.column_stack(
        [sum(map(jnp.multiply, rows[first], rows[second])) for first, second in model.pairs]
    )


def log_prior(model: Model, dependence: Array) -> Array:
    """The density of Lewandowski, Kurowicka and Joe (2009), up to a constant."""
    shapes = _CONCENTRATION + (model.equations - 2 - np.array(model.pairs)[:, 0]) / 2
    return -2 * jnp.sum(shapes * jnp.logaddexp(dependence, -dependence))
