"""What to say about a fitted selection model: intervals and a test for rho, and any trouble."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from jaxstrat.results.columns import Columns, Z, columns_of
from jaxstrat.results.tables import ADVICE, from_maximum, tabulate
from jaxstrat.selection import clusters, separation
from jaxstrat.selection.layout import Layout
from jaxstrat_kernels.selection.maximum import Estimate
from jaxstrat_kernels.selection.model import Data
from jaxstrat_kernels.selection.profile import CUTOFF
from jaxstrat_kernels.status import Status

_FEW_CLUSTERS = 30
_REMEDY = "A stronger excluded covariate or a transformed outcome may help"
# These leave estimates that a study must count, so they are warnings and not failures.
_WARNINGS = {
    Status.BOUNDARY: (
        "The likelihood is highest with rho at -1 or 1, so there are no standard errors. "
        f'{_REMEDY}; method="gibbs" gives intervals.'
    ),
    Status.RHO_OUT_OF_RANGE: (
        "The two steps put rho outside [-1, 1], which no model allows, so there are no standard "
        f'errors. {_REMEDY}; method="ml" keeps rho in range.'
    ),
}


def of_posterior(
    raw: Any, columns: Columns, layout: Layout, data: Data, ess: int
) -> dict[str, Any]:
    fields = tabulate(raw, columns, layout.names, ess)
    separated = (
        f"{sentence} Only the prior keeps those coefficients finite."
        for sentence in separation.describe(layout, data)
    )
    return fields | {"warnings": (*separated, *fields["warnings"])}


def of_estimate(
    raw: Estimate, columns: Columns, layout: Layout, data: Data, sandwich: bool
) -> dict[str, Any]:
    """The fields of a fit by maximum likelihood or by two steps."""
    modes, chosen, _ = raw.maximum
    status = Status(int(modes.status[chosen]))
    warnings = [_WARNINGS[status]] if status in _WARNINGS else []
    if compared := tuple(np.flatnonzero(_rivals(raw)).tolist()):
        warnings.append(_disagreement(raw, compared, _rhos(layout).tolist()))
    if (count := clusters.fewest(layout.system, data)) < _FEW_CLUSTERS:
        warnings.append(
            f"Only {count} clusters have an outcome{' in one arm' * bool(layout.system.arm)}, so "
            "the standard errors are likely too small."
        )
    failure = None if status in (Status.OK, *_WARNINGS) else _failure(status, layout, data)
    return (
        from_maximum(raw.maximum, columns, layout.names)
        | {"failure": failure, "warnings": tuple(warnings), "compared": compared}
        | {"_tests": partial(_test, raw, layout, sandwich, count)}
    )


def columns_of_estimate(raw: Estimate, layout: Layout) -> Columns:
    """Wald's, except for rho."""
    columns, rhos = columns_of(raw.maximum), _rhos(layout)
    xp, is_rho = columns.se.__array_namespace__(), np.isin(np.arange(len(columns.se)), rhos)
    ends = _intervals(raw, columns.only(rhos), layout.two_step)[:, np.cumsum(is_rho) - 1]
    outdone = is_rho & _rivals(raw).any() & (raw.maximum.chosen > 0)
    return columns._replace(
        lower=xp.where(is_rho, ends[0], columns.lower),
        upper=xp.where(is_rho, ends[1], columns.upper),
        status=xp.where(outdone, Status.HIGHER_AT_THE_BOUNDARY.value, columns.status),
    )


def _rhos(layout: Layout) -> np.ndarray:
    return np.array([layout.names.reported.index(name) for name in layout.correlations])


def _stands(status: Any) -> Any:
    return (status == Status.OK.value) | (status == Status.BOUNDARY.value)


def _intervals(raw: Estimate, rhos: Columns, two_step: bool) -> Any:
    """Rho's lower ends and upper ends, which never leave [-1, 1]."""
    xp, rho, margins = rhos.se.__array_namespace__(), rhos.estimate, np.c_[[-Z, Z]] * rhos.se
    if two_step:
        return xp.clip(rho + margins, -1, 1)
    wald = xp.tanh(xp.arctanh(rho) + margins / (1 - rho**2))
    return wald if raw.intervals is None else xp.where(_stands(rhos.status), raw.intervals.T, wald)


def _failure(status: Status, layout: Layout, data: Data) -> str:
    if status == Status.SEPARATION:
        cause = " ".join(separation.describe(layout, data)) or "A probit is all but separated."
        return (
            f"{cause} Coefficients run off to infinity, and there are no standard errors. Leave "
            'the term out, merge levels, or use method="gibbs".'
        )
    if status == Status.NOT_IDENTIFIED and layout.two_step:
        return (
            "The inverse Mills ratio is collinear with the outcome's terms. Give the probit a "
            "covariate that the outcome's equation lacks."
        )
    return f"{ADVICE[status]} There are no standard errors."


def _rivals(raw: Estimate) -> Any:
    """All regular maxima, and any boundary that the data cannot rule out; none if that is one."""
    modes, chosen, _ = raw.maximum
    plausible = _stands(modes.status) & (modes.loglik > modes.loglik[chosen] - CUTOFF)
    slots = (modes.status == Status.OK.value) | plausible
    return slots & (slots.sum() > 1) & _stands(modes.status[chosen])


def _disagreement(raw: Estimate, compared: tuple[int, ...], rhos: list[int]) -> str:
    modes, chosen = raw.maximum.modes, int(raw.maximum.chosen)

    def place(slot: int) -> str:
        values = " and ".join(f"{modes.report[slot, k]:.3f}" for k in rhos)
        return f"{values} (log likelihood {modes.loglik[slot]:.2f})"

    others = "; ".join(place(slot) for slot in compared if slot != chosen)
    which = "the highest" if chosen == 0 else "the highest that is not on the boundary"
    text = (
        f"The likelihood has {len(compared)} maxima, compared below. The one reported is {which}, "
        f"with rho at {place(chosen)}. Also found: {others}. A program with one start may stop at "
        "any of them, and standard errors describe only one."
    )
    if np.abs(modes.report[0, rhos]).max() > 0.95:
        text += (
            " A rho so near -1 or 1 often stands in for a skewed outcome, and need not mean "
            "selection: try a transform such as the logarithm, and compare the two-step fit."
        )
    return text


def _test(raw: Estimate, layout: Layout, sandwich: bool, cluster_count: float) -> pd.DataFrame:
    """Of no correlation. A likelihood ratio is valid only where the model's own errors are."""
    modes, chosen, covariance = raw.maximum
    tested = [layout.names.reported.index(name) for name in layout.loadings or layout.correlations]
    if layout.two_step or sandwich:
        kind, values = "Wald", np.asarray(modes.report[chosen, tested])
        if not layout.two_step:  # on the scale of atanh(rho), as the interval is
            values = np.arctanh(values) * (1 - values**2)
        statistic: Any = np.nan
        if cluster_count > len(tested):  # fewer could leave the covariance singular
            statistic = values @ np.linalg.solve(covariance[np.ix_(tested, tested)], values)
    else:
        kind, usable = "likelihood ratio", modes.status[chosen] in (Status.OK, Status.BOUNDARY)
        gain = modes.loglik[chosen] - raw.independent_loglik
        statistic = np.maximum(2 * gain, 0) if usable else np.nan
    row = {"test": kind, "statistic": statistic, "df": len(tested)}
    return pd.DataFrame(
        row | {"p_value": chdtrc(len(tested), statistic)}, pd.Index(["rho = 0"], name="hypothesis")
    )
