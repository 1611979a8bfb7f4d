"""Each unit's probabilities of membership, worked out only when they are asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxstrat.engine.compiler import kernel_settings
from jaxstrat.strata.layout import Layout
from jaxstrat_kernels.strata.likelihood import unit_probabilities
from jaxstrat_kernels.strata.model import Data, Model

_DRAWS = 1000

_unit_probabilities = jax.jit(unit_probabilities, static_argnums=0)


def standardised_draws(layout: Layout, fields: Mapping[str, Any], data: Data) -> np.ndarray:
    """Evenly spaced draws, or the one estimate, back on the kernels' scale."""
    if draws := fields.get("_draws"):
        total = next(iter(draws.values())).size
        chosen = np.arange(_DRAWS) * total // _DRAWS
        values = np.array([draws[name].ravel()[chosen] for name in layout.parameter_names]).T
    else:
        values = np.array([fields["_parameters"]()["estimate"]])
    first = layout.model.first_scale
    scales = np.maximum(values[:, first:], np.finfo(float).tiny)  # a collapsed one may be 0
    affine = np.hstack([values[:, :first], np.log(scales)])
    return (affine - data.units.shift) @ np.linalg.inv(data.units.matrix).T


def membership_table(
    model: Model,
    vectors: np.ndarray,
    data: Data,
    row_of: np.ndarray,
    labels: pd.Index,
    strata: Sequence[str],
) -> pd.DataFrame:
    def block(number: int) -> np.ndarray:
        rows = jax.tree.map(lambda leaf: leaf[number], data.blocks.rows)
        return np.asarray(_unit_probabilities(model, vectors, data.constants, rows))

    with kernel_settings():
        parts = list(map(block, range(data.blocks.used)))
    return pd.DataFrame(np.hstack(parts).T[row_of], labels, list(strata))
