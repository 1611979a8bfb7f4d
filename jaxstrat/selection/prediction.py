"""Predictions from a fitted selection model, for the rows of any table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import erfcx, ndtr, owens_t

from jaxstrat.data.checks import raising
from jaxstrat.data.design import evaluate
from jaxstrat.data.formula import read_covariates, recoded
from jaxstrat.data.outcomes import Bernoulli
from jaxstrat.data.sample import Sample
from jaxstrat.data.table import Table
from jaxstrat.errors import ModelError, require_choice
from jaxstrat.results.columns import Z
from jaxstrat.results.fit import Fit
from jaxstrat.selection.layout import ARM_LEVELS, Layout
from jaxstrat.selection.system import Equation, System

KINDS = ("unconditional", "conditional", "unselected", "probability", "effect")
_DRAWS = 1000
_STEP = 1e-4  # of the delta method's central differences, in standard errors
_CELLS = 2**21  # rows times draws that are held at once


@dataclass(frozen=True)
class SelectionPredictor:
    layout: Layout

    def predict(self, fit: Fit, table: Any, kind: str) -> pd.DataFrame:
        self._check(kind)
        table, points = Table(table), _points(fit)
        cases, length = self._read(table, kind), _CELLS // len(points)
        parts = []
        for first in range(0, len(table.labels), length):
            own = {key: values[..., first : first + length] for key, values in cases.items()}
            parts.append(_summarise(_Means(self.layout, points, own).of(kind), bool(fit._draws)))
        columns = np.hstack(parts)
        if kind == "probability":
            columns[2:] = np.clip(columns[2:], 0, 1)
        return pd.DataFrame(columns.T, table.labels, ["estimate", "se", "lower", "upper"])

    def _check(self, kind: str) -> None:
        system = self.layout.system
        require_choice("kind of prediction", kind, KINDS)
        if kind == "effect" and not system.has_effect:
            raise ModelError(
                "An effect needs arms, from `by` or `treatment`, that the outcome uses."
            )
        if kind not in ("unconditional", "effect") and len(system.probits) > 1:
            raise ModelError(f"The {kind!r} prediction needs a model with just one probit.")
        if kind == "unselected" and not system.selections:
            raise ModelError('Every unit is seen in this model. Use "conditional".')

    def _read(self, table: Table, kind: str) -> dict[Any, np.ndarray]:
        """Each row's "arm", and under (equation, arm) its regressors had it been in that arm."""
        system, everywhere = self.layout.system, np.ones(len(table.labels), bool)
        equations = [] if kind == "probability" else [system.outcome]
        equations += [] if kind in ("unconditional", "effect") else system.probits
        terms = [term for equation in equations for term in equation.family.terms]
        given = [system.arm] if system.arm else []
        columns, _ = read_covariates(table, terms, done=given, known=self.layout.levels)
        refuse, arm = raising(Sample.of(table, columns)), np.zeros(len(everywhere))
        if system.arm and kind != "effect" and not (system.treatment and kind == "probability"):
            named = dict(self.layout.levels).get(ARM_LEVELS)
            arm = 1 - recoded(table, system.arm, named) if named else table.binary(system.arm)
        with np.errstate(all="ignore"):
            return {"arm": arm} | {
                (equation, value): evaluate(
                    self.layout.regressors[equation],
                    columns | {str(system.arm): np.full(len(arm), value)},
                    everywhere,
                    refuse,
                )
                for equation in equations
                for value in (0.0, 1.0)
            }

    def describe(self) -> dict[str, Any]:
        system = self.layout.system

        def equation(one: Equation) -> Any:
            if not isinstance(one.family, Bernoulli):
                return one.family.formula
            return {"formula": one.family.formula, "event": _plain(one.family.event)}

        return {
            "estimator": "Heckman",
            "outcome": equation(system.outcome),
            "selection": list(map(equation, system.selections)),
            "treatment": system.treatment and equation(system.treatment),
            "by": list(map(_plain, system.by)) if isinstance(system.by, tuple) else system.by,
            "shared": system.shared,
            "levels": self.layout.levels,
            "two_step": self.layout.two_step,
        }

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        def equation(one: Any) -> Any:
            return Bernoulli(**one) if isinstance(one, dict) else one

        system = System.of(
            equation(saved["outcome"]),
            list(map(equation, saved["selection"])),
            equation(saved["treatment"]),
            saved["by"],
            saved["shared"],
        )
        levels = tuple((name, tuple(values)) for name, values in saved["levels"])
        return cls(Layout(system, levels, saved["two_step"]))


def _plain(level: Any) -> Any:
    return level.item() if isinstance(level, np.generic) else level


def _points(fit: Fit) -> pd.DataFrame:
    """Draws; or the estimate, and a small step each way along each axis of its covariance."""
    table = fit.parameters()
    if fit._draws:
        draws = pd.DataFrame({name: fit._draws[name].ravel() for name in table.index})
        return draws.iloc[np.arange(_DRAWS) * len(draws) // _DRAWS]
    se = table["se"].to_numpy()
    steps = np.full((1, len(se)), np.nan)
    if np.isfinite(se).all():
        covariance = fit.covariance().loc[table.index, table.index].to_numpy()
        variances, axes = np.linalg.eigh(covariance / np.outer(se, se))
        steps = _STEP * (axes * np.sqrt(np.maximum(variances, 0))).T * se
    offsets = np.vstack([np.zeros_like(se), steps, -steps])
    return pd.DataFrame(table["estimate"].to_numpy() + offsets, columns=table.index)


def _summarise(values: np.ndarray, are_draws: bool) -> np.ndarray:
    if are_draws:
        return np.vstack(
            [values.mean(0), values.std(0, ddof=1), *np.quantile(values, [0.025, 0.975], 0)]
        )
    se = np.linalg.norm(np.subtract(*np.split(values[1:], 2)), axis=0) / (2 * _STEP)
    return np.vstack([values[0], se, values[0] - Z * se, values[0] + Z * se])


@dataclass(frozen=True)
class _Means:
    """Results are shaped (point, row)."""

    layout: Layout
    points: pd.DataFrame
    cases: Mapping[Any, np.ndarray]

    def of(self, kind: str) -> np.ndarray:
        layout, system, arm = self.layout, self.layout.system, self.cases["arm"]
        link = ndtr if system.is_binary else np.asarray
        if kind == "effect":
            return link(self._index(system.outcome, 1)) - link(self._index(system.outcome, 0))
        if kind == "probability":
            return ndtr(self._index(system.probits[0], arm))
        mean = self._index(system.outcome, arm)
        if kind == "unconditional":
            return link(mean)
        side = 2 * arm - 1 if system.treatment else 1 if kind == "conditional" else -1
        index, rho = side * self._index(system.probits[0], arm), self._by_arm(layout.correlations)
        if system.is_binary:
            return np.clip(_both_below(mean, index, side * rho) / ndtr(index), 0, 1)
        loading = (
            self._by_arm(layout.loadings) if layout.two_step else rho * self._by_arm(layout.scales)
        )
        return mean + loading * side * np.sqrt(2 / np.pi) / erfcx(-index / np.sqrt(2))

    def _index(self, equation: Equation, arm: Any) -> np.ndarray:
        control, treated = (
            self.points[self.layout.coefficients(equation, equation.arms[-value])].to_numpy()
            @ self.cases[equation, value]
            for value in (0, 1)
        )
        return np.where(arm == 1, treated, control)

    def _by_arm(self, names: list[str]) -> np.ndarray:
        values = self.points[names].to_numpy()
        return np.where(self.cases["arm"] == 1, values[:, -1:], values[:, :1])


def _both_below(h: np.ndarray, k: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """The bivariate normal's distribution function, by Owen's (1956) formula."""
    spread = np.sqrt(1 - rho**2)
    wedges = owens_t(h, (k / h - rho) / spread) + owens_t(k, (h / k - rho) / spread)
    return (ndtr(h) + ndtr(k) - (h * k < 0)) / 2 - wedges
