"""The immutable result of every estimator."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from jaxstrat import __version__
from jaxstrat.errors import ConvergenceWarning, ModelError, unknown

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


Frame = Callable[[], pd.DataFrame]  # builds a fresh table; that takes as long as a small fit


class Predictor(Protocol):
    def predict(self, fit: "Fit", table: Any, kind: str) -> pd.DataFrame:
        """See `Fit.predict`."""

    def describe(self) -> dict[str, Any]:
        """All that `jaxstrat.load` needs to make it again, as JSON."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """What `fit` returns. Tables come out as copies and draws are read-only."""

    title: str
    method: str
    assumptions: tuple[str, ...]
    rows: int
    units: int
    loglik: float
    failure: str | None  # why the answer cannot be trusted, with what to try
    warnings: tuple[str, ...]  # what a reader should know about an answer that stands
    compared: tuple[int, ...] = ()  # modes that disagree, to be printed side by side
    threshold: float | None = None  # that all of `balance()` must reach, out to this bandwidth:
    suggested_bandwidth: float | None = None
    seed: int = 0
    version: str = __version__
    _summary: Frame
    _parameters: Frame
    _modes: Frame
    _covariance: Frame | None = None
    _tests: Frame | None = None
    _balance: Frame | None = None
    _membership: Frame | None = None
    _draws: Mapping[str, np.ndarray] = field(default_factory=dict)
    _predictor: Predictor | None = None

    @property
    def converged(self) -> bool:
        return self.failure is None

    @property
    def modes(self) -> pd.DataFrame:
        """A row for each distinct optimum: `loglik`, a sampler's `weight`, and its estimands."""
        return self._modes()

    def summary(self) -> pd.DataFrame:
        """A row for each estimand, with a 95% interval and a `status`."""
        return self._summary()

    def parameters(self) -> pd.DataFrame:
        """The model's coefficients in the user's units, laid out like `summary`."""
        return self._parameters()

    def covariance(self) -> pd.DataFrame:
        """Between all the estimands and parameters."""
        if self._covariance is not None:
            return self._covariance()
        return pd.DataFrame({name: x.ravel() for name, x in self._draws.items()}).cov()

    def tests(self) -> pd.DataFrame:
        """A row for each hypothesis: the kind of `test`, its `statistic`, `df` and `p_value`."""
        if self._tests is None:
            raise ModelError(f"This model has no tests by method {self.method!r}.")
        return self._tests()

    def balance(self) -> pd.DataFrame:
        """Covariates against windows: probabilities of balance, or a test's p-values."""
        if self._balance is None:
            raise ModelError("This model has no windows.")
        self._warn_of_failure()
        return self._balance().T

    def predict(self, table: Any, kind: str = "unconditional") -> pd.DataFrame:
        """An `estimate` for each row of a table, with its `se` and 95% interval."""
        if self._predictor is None:
            raise ModelError("This model makes no predictions.")
        self._warn_of_failure()
        return self._predictor.predict(self, table, kind)

    def draws(self, name: str) -> np.ndarray:
        """An estimand's or a parameter's draws, shaped (chain, draw)."""
        if name not in self._all_draws():
            raise ModelError(unknown("estimand or parameter", name, self._draws))
        self._warn_of_failure()
        view = self._draws[name].view()
        view.flags.writeable = False
        return view

    def to_xarray(self) -> "xarray.Dataset":
        """All draws, as a dataset that ArviZ reads."""
        import xarray

        variables = {name: (("chain", "draw"), x.copy()) for name, x in self._all_draws().items()}
        self._warn_of_failure()
        chains, length = next(iter(self._draws.values())).shape
        coordinates = {"chain": np.arange(chains), "draw": np.arange(length)}
        return xarray.Dataset(variables, coordinates, {"status": self.failure or "ok"})

    def membership(self) -> pd.DataFrame:
        """Each row's probability of each stratum, given all its data. It has the table's index."""
        self._warn_of_failure()
        return self._membership_table.copy()

    @cached_property
    def _membership_table(self) -> pd.DataFrame:
        if self._membership is None:
            raise ModelError("This model has no strata.")
        return self._membership()

    def plot(self, kind: str | None = None, names: list[str] | None = None) -> "Figure":
        """Plot "posterior" (intervals, for maximum likelihood), "trace" or "modes".

        For a ranking, "rankogram" and "preferences" take the `names` of strata. A fit of
        windows has "balance", which is its default.
        """
        from jaxstrat.results.plots import plot

        return plot(self, kind or ("balance" if self._balance else "posterior"), names)

    def save(self, path: str | Path) -> None:
        """Write one file, which `jaxstrat.load` opens."""
        from jaxstrat.results.storage import save

        save(self, Path(path))

    def _all_draws(self) -> Mapping[str, np.ndarray]:
        if not self._draws:
            raise ModelError(f"A fit by method {self.method!r} has no draws.")
        return self._draws

    def _warn_of_failure(self) -> None:
        if self.failure:
            warnings.warn(self.failure, ConvergenceWarning, stacklevel=3)

    def __repr__(self) -> str:
        from jaxstrat.results.text import render

        return render(self)
