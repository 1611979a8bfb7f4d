"""Performance measures of a Monte Carlo study, each with its Monte Carlo standard error.

The formulas are those of Morris, White and Crowther (2019), Table 6, applied to the error
`estimate - truth` so that they also hold when the truth varies between replications.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

MEASURES = (
    "bias",
    "empirical_se",
    "model_se",
    "se_error",
    "mse",
    "coverage",
    "bias_eliminated_coverage",
    "power",
    "relative_precision",
)
COLUMNS = (
    *("estimator", "estimand", "attempted", "usable", "intervals"),
    *("truth", "mean", "q1", "median", "q3"),
    *(column for name in MEASURES for column in (name, f"{name}_mcse")),
)


class _Measured(NamedTuple):
    value: np.ndarray
    mcse: np.ndarray


class _Moments(NamedTuple):
    n: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def average(self) -> _Measured:
        return _Measured(self.mean, np.sqrt(self.variance / self.n))


class _Groups(NamedTuple):
    """The group of each row. Reductions skip NaN, and give NaN where too few rows remain."""

    codes: np.ndarray
    size: int

    def only(self, kept: np.ndarray) -> "_Groups":
        return _Groups(self.codes[kept], self.size)

    def total(self, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.codes, values, minlength=self.size)

    def moments(self, values: np.ndarray) -> _Moments:
        missing = np.isnan(values)
        if missing.any():
            return self.only(~missing).moments(values[~missing])
        n = self.total()
        mean = self.total(values) / n
        # A second pass recovers what a long sum rounds away, and makes a constant's mean exact.
        mean += np.nan_to_num(self.total(values - mean[self.codes]) / n)
        squares = self.total(np.square(values - mean[self.codes]))
        return _Moments(n, mean, np.where(n > 1, squares / (n - 1), np.nan))

    def share(self, hit: np.ndarray, among: np.ndarray) -> _Measured:
        n = self.total(among)
        share = self.total(hit & among) / n
        return _Measured(share, np.sqrt(share * (1 - share) / n))

    def quartiles(self, values: np.ndarray) -> np.ndarray:
        groups = pd.Categorical.from_codes(self.codes, pd.RangeIndex(self.size))
        quartiles = pd.Series(values).groupby(groups, observed=False).quantile([0.25, 0.5, 0.75])
        return quartiles.to_numpy().reshape(self.size, 3).T


def measure(
    rows: pd.DataFrame,
    factors: Sequence[str],
    *,
    reference: str | tuple[str, str] | None = None,
    null: float = 0.0,
) -> pd.DataFrame:
    """One row of measures for each cell, estimator and estimand, in order of first appearance.

    Rows that are not usable count as attempted and enter no measure. Each measure uses the rows
    that have what it needs: a truth, a standard error, an interval. `power` is the share of
    intervals that exclude `null`. `reference`, an estimator or an (estimator, estimand), adds
    `relative_precision`, the percentage gain over it in the replications usable in both.
    """
    keys = [*factors, "estimator", "estimand"]
    codes = group_codes(rows, keys)
    first = _first_rows(codes)
    table = pd.DataFrame({key: _plain(rows[key].iloc[first]) for key in keys})
    attempts = _Groups(codes, len(table))

    usable = rows["usable"].to_numpy(dtype=bool)
    groups = attempts.only(usable)
    estimate, se, lower, upper, truth = (
        rows[name].to_numpy(dtype=float)[usable]
        for name in ("estimate", "se", "lower", "upper", "truth")
    )
    with np.errstate(all="ignore"):
        truths = groups.moments(truth)
        # Measuring from zero where there is no truth keeps the measures that need none.
        origin = np.where((truths.n > 0)[groups.codes], truth, 0.0)
        error = estimate - origin
        errors = groups.moments(error)
        bounded = ~(np.isnan(lower) | np.isnan(upper))
        centre = origin + errors.mean[groups.codes]
        measures = {
            "bias": _Measured(*np.where(truths.n > 0, errors.average(), np.nan)),
            **_standard_errors(errors, groups.moments(np.square(se))),
            "mse": groups.moments(np.square(estimate - truth)).average(),
            "coverage": _coverage(groups, lower, upper, truth, bounded),
            "bias_eliminated_coverage": _coverage(groups, lower, upper, centre, bounded),
            "power": groups.share((null < lower) | (upper < null), bounded),
        }
        if reference is not None:
            partners = _partners(table, factors, _plain(rows["target"].iloc[first]), reference)
            replication = rows["replication"].to_numpy(dtype=np.int64)[usable]
            paired = _partner_errors(groups, partners, replication, error)
            measures["relative_precision"] = _relative_precision(groups, error, paired)
        columns = {
            "attempted": attempts.total(),
            "usable": groups.total(),
            "intervals": groups.only(bounded).total(),
            "truth": truths.mean,
            "mean": groups.moments(estimate).mean,
            **dict(zip(("q1", "median", "q3"), groups.quartiles(estimate), strict=True)),
        }
    for name, (value, mcse) in measures.items():
        columns |= {name: value, f"{name}_mcse": mcse}
    return pd.concat([table, pd.DataFrame(columns)], axis=1)


def group_codes(frame: pd.DataFrame, keys: Sequence[str]) -> np.ndarray:
    """Number the combinations of `keys` from zero, in order of first appearance."""
    codes = np.zeros(len(frame), dtype=np.intp)
    for key in keys:
        level, levels = pd.factorize(frame[key], use_na_sentinel=False)
        codes = pd.factorize(codes * len(levels) + level)[0]
    return codes


def _first_rows(codes: np.ndarray) -> np.ndarray:
    """Codes are in order of first appearance, so each new group raises the running maximum."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def _plain(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).infer_objects()
    return column.reset_index(drop=True)


def _standard_errors(errors: _Moments, variances: _Moments) -> dict[str, _Measured]:
    empirical = np.sqrt(errors.variance)
    empirical_noise = 1 / np.sqrt(2 * (errors.n - 1))
    model = np.sqrt(variances.mean)
    model_mcse = np.where(variances.variance == 0, 0.0, variances.average().mcse / (2 * model))
    ratio = np.where(empirical > 0, model / empirical, np.nan)
    ratio_mcse = np.hypot(model_mcse / empirical, ratio * empirical_noise)
    return {
        "empirical_se": _Measured(empirical, empirical * empirical_noise),
        "model_se": _Measured(model, model_mcse),
        "se_error": _Measured(100 * (ratio - 1), np.where(empirical > 0, 100 * ratio_mcse, np.nan)),
    }


def _coverage(
    groups: _Groups, lower: np.ndarray, upper: np.ndarray, point: np.ndarray, bounded: np.ndarray
) -> _Measured:
    return groups.share((lower <= point) & (point <= upper), bounded & ~np.isnan(point))


def _partners(
    table: pd.DataFrame, factors: Sequence[str], targets: pd.Series, reference: str | Sequence[str]
) -> np.ndarray:
    """For each row of the table, the row that it is compared to, or -1."""
    cells = group_codes(table, factors)
    if not isinstance(reference, str):
        estimator, estimand = reference
        chosen = (table["estimator"] == estimator) & (table["estimand"] == estimand)
        return _only_match(cells, chosen.to_numpy(dtype=bool))
    chosen = (table["estimator"] == reference).to_numpy(dtype=bool)
    labels = pd.DataFrame({"cell": cells, "estimand": table["estimand"], "target": targets})
    by_name = _only_match(group_codes(labels, ["cell", "estimand"]), chosen)
    by_target = _only_match(group_codes(labels, ["cell", "target"]), chosen)
    return np.where(by_name >= 0, by_name, by_target)


def _only_match(codes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each row, the one chosen row with the same code; -1 if there are none or several."""
    match = np.full(len(codes), -1)
    match[codes[chosen]] = np.flatnonzero(chosen)
    match[np.bincount(codes[chosen], minlength=len(codes)) > 1] = -1
    return match[codes]


def _partner_errors(
    groups: _Groups, partners: np.ndarray, replication: np.ndarray, error: np.ndarray
) -> np.ndarray:
    """For each row, the error that its group's partner made in the same replication, or NaN."""
    replication, distinct = pd.factorize(replication)
    is_partner = np.isin(np.arange(groups.size), partners)[groups.codes]
    offered = pd.Index(groups.codes[is_partner] * len(distinct) + replication[is_partner])
    found = offered.get_indexer(partners[groups.codes] * len(distinct) + replication)
    return np.append(error[is_partner], np.nan)[found]


def _relative_precision(groups: _Groups, error: np.ndarray, partner: np.ndarray) -> _Measured:
    both = ~(np.isnan(error) | np.isnan(partner))
    groups, error, partner = groups.only(both), error[both], partner[both]
    own, other = groups.moments(error), groups.moments(partner)
    products = (error - own.mean[groups.codes]) * (partner - other.mean[groups.codes])
    covariance = groups.total(products) / (own.n - 1)
    squared_correlation = np.minimum(covariance / own.variance * (covariance / other.variance), 1)
    ratio = np.where(own.variance > 0, other.variance / own.variance, np.nan)
    mcse = 200 * ratio * np.sqrt((1 - squared_correlation) / (own.n - 1))
    return _Measured(100 * (ratio - 1), mcse)
