"""Design matrices on a standard scale, so that no answer depends on the user's units."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxstrat.data.checks import WHICH, Refuse, require_finite
from jaxstrat.data.formula import Regressor

_COLLINEAR = 1e-10  # the share of a column's variance that earlier columns must leave unexplained


class Design(NamedTuple):
    terms: Any  # (term, row): the intercept, then centred and orthonormal columns
    matrix: Any  # terms = matrix @ the user's regressors


def centre_and_scale(values: Any, weight: Any) -> tuple[Any, Any, Any]:
    """The weighted mean and sd along the last axis, and whether the values are constant."""
    xp = weight.__array_namespace__()
    share = weight / weight.sum()
    centre = values @ share
    scale = xp.sqrt((values - centre[..., None]) ** 2 @ share)
    return centre, scale, scale <= 1e-13 * xp.abs(centre)


def evaluate(
    regressors: Sequence[Regressor], columns: Mapping[str, Any], needed: Any, refuse: Refuse
) -> Any:
    """The user's regressors, shaped (regressor, row). They are 0 in rows that are not `needed`."""
    xp = needed.__array_namespace__()
    raw = xp.asarray([xp.where(needed, one.evaluate(columns, xp), 0.0) for one in regressors])
    for regressor, values in zip(regressors, raw, strict=True):
        require_finite(values, regressor.name, refuse)
    return raw


def standardise(
    regressors: Sequence[Regressor],
    columns: Mapping[str, Any],
    weight: Any,
    refuse: Refuse,
    among: str = "",
    classes: Sequence[int] | None = None,
    needed: Any = None,
) -> Design:
    """Evaluate, check and orthonormalise a design over the rows that have weight.

    Only regressors of one of the `classes` are mixed, so that ties between coefficients survive.
    `among` describes the rows with weight, for messages. Only `needed` rows, if given, are read.
    """
    xp = weight.__array_namespace__()
    ones = xp.ones_like(weight)
    if len(regressors) == 1:
        return Design(ones[None], xp.ones((1, 1)))
    names = [regressor.name for regressor in regressors[1:]]
    raw = evaluate(regressors[1:], columns, ones > 0 if needed is None else needed, refuse)

    centre, scale, constant = centre_and_scale(raw, weight)
    refuse(
        constant,
        f"These terms are constant{among}, so their coefficients cannot be estimated: {WHICH}. "
        "Leave them out of the formula, or merge rare levels.",
        names,
    )
    raw = (raw - centre[:, None]) / scale[:, None]
    identity = xp.eye(len(names))
    correlation = (raw * (weight / weight.sum())) @ raw.T + 1e-12 * identity
    root = xp.linalg.cholesky(correlation)
    refuse(
        root.diagonal() ** 2 < _COLLINEAR,
        f"These terms are collinear with the terms before them{among}: {WHICH}. Leave them out of "
        "the formula, merge rare levels, or centre a column before taking its powers.",
        names,
    )

    if classes is not None:
        root = xp.linalg.cholesky(correlation * np.equal.outer(classes[1:], classes[1:]))
    rotation = xp.linalg.inv(root)
    slopes = rotation / scale
    matrix = xp.vstack([xp.eye(1, len(regressors)), xp.column_stack([-slopes @ centre, slopes])])
    return Design(xp.vstack([ones, rotation @ raw]), matrix)
