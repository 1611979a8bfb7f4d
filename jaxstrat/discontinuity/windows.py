"""What both checks of balance share: nested windows, their covariates and the table of results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat.data import formula
from jaxstrat.data.checks import WHICH, Refuse, require_finite
from jaxstrat.data.expression import Expression
from jaxstrat.data.sample import Sample
from jaxstrat.data.table import Table
from jaxstrat.discontinuity.window import check_window, is_inside
from jaxstrat.engine.estimator import Estimator
from jaxstrat.errors import DataError, ModelError, as_texts, require_number

MAX_WINDOWS = 64


@dataclass(frozen=True)
class Windows(Estimator):
    running: str
    cutoff: float
    covariates: Sequence[str]
    bandwidths: Sequence[float]
    threshold: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "covariates", as_texts("covariates", self.covariates))
        names = [self.running, *self.covariates]
        if not isinstance(self.running, str) or not 1 < len(set(names)) == len(names):
            raise ModelError("Name one `running` column, and one or more other `covariates`.")
        bandwidths = list(self.bandwidths) if np.iterable(self.bandwidths) else [self.bandwidths]
        for bandwidth in bandwidths:
            check_window(self.cutoff, bandwidth)
        object.__setattr__(self, "bandwidths", tuple(sorted(map(float, bandwidths))))
        if not 0 < len(set(self.labels)) == len(self.labels) <= MAX_WINDOWS:
            raise ModelError(f"Give 1 to {MAX_WINDOWS} different bandwidths, not {bandwidths}.")
        if not 0 < require_number("threshold", self.threshold) < 1:
            raise ModelError(f"`threshold` must lie between 0 and 1, not {self.threshold}.")

    @property
    def columns(self) -> set[str]:
        """Every column that is read."""
        return {self.running, *self.covariates}

    @property
    def labels(self) -> list[str]:
        return [f"{bandwidth:.12g}" for bandwidth in self.bandwidths]

    def named(self, base: str, rows: Sequence[str]) -> list[str]:
        return [f"{base}[{row}, {label}]" for row in rows for label in self.labels]

    def read(self, table: Table) -> Sample:
        """Covariates are not looked at outside the widest window."""
        near = is_inside(table.decimals(self.running), self.cutoff, self.bandwidths[-1])
        if isinstance(near, np.ndarray) and not near.any():
            raise DataError(f"No unit is within {self.labels[-1]} of {self.border}.")
        table = table.only(near)
        terms = [(Expression.column(name),) for name in self.covariates]
        columns, levels = formula.read_covariates(table, terms)
        return Sample.of(table, columns | {self.running: table.decimals(self.running)}, levels)

    def sides(self, columns: Mapping[str, Any], weight: Any, refuse: Refuse) -> Any:
        """Each row's weight, shaped (window, side, row). The side below the cutoff is first."""
        xp, score = weight.__array_namespace__(), columns[self.running]
        for name, values in columns.items():
            require_finite(values, name, refuse)
        inside = xp.stack([is_inside(score, self.cutoff, one) for one in self.bandwidths])
        sides = weight * inside[:, None] * xp.stack([score < self.cutoff, score >= self.cutoff])
        for side, where in enumerate(["below", "at or above"]):
            refuse(
                sides[:, side].sum(1) == 0,
                f"No unit has {self.running!r} {where} {self.cutoff:.12g} within the bandwidths "
                f"{WHICH}. Check the cutoff, or use wider ones.",
                self.labels,
            )
        return sides

    def judged(self, rows: Sequence[str], values: np.ndarray, sample: Sample) -> dict[str, Any]:
        """The fields of a `Fit` that follow from `values`, which run over `rows` and windows."""
        sides = self.sides(sample.columns, sample.weight, lambda *_: None)
        sizes = sides.sum((1, 2)).astype(int)
        index = pd.MultiIndex.from_arrays([self.bandwidths, sizes], names=["bandwidth", "n"])
        layout = pd.DataFrame(values.reshape(len(rows), -1).T, index, list(rows))
        passed = (layout >= self.threshold).all(axis=1).cummin().sum()
        return {
            "_balance": partial(pd.DataFrame.copy, layout),
            "suggested_bandwidth": self.bandwidths[passed - 1] if passed else None,
            "threshold": float(self.threshold),
            "rows": len(sample.labels),
            "units": int(sizes[-1]),
        }

    @property
    def border(self) -> str:
        return f"{self.running} = {self.cutoff:.12g}"

    @property
    def description(self) -> str:
        return (
            f"A window holds the units within its bandwidth of {self.border}. The cutoff itself "
            "counts as above, and differences are above less below."
        )
