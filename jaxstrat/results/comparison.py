"""Several fits, side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from jaxstrat.errors import ModelError
from jaxstrat.results.fit import Fit
from jaxstrat.results.text import render_comparison

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Fits by name. An estimand that one of them lacks is blank for it."""

    fits: Mapping[str, Fit]

    def __post_init__(self) -> None:
        fits = self.fits.values() if isinstance(self.fits, Mapping) else ()
        if not fits or not all(isinstance(fit, Fit) for fit in fits):
            raise ModelError("A comparison needs a dict from names to fits.")

    @property
    def converged(self) -> bool:
        return all(fit.converged for fit in self.fits.values())

    def table(self) -> pd.DataFrame:
        """A row for each estimand, and each fit's summary under its name."""
        summaries = {name: fit.summary() for name, fit in self.fits.items()}
        fullest_first = sorted(summaries.values(), key=len, reverse=True)
        order = dict.fromkeys(name for summary in fullest_first for name in summary.index)
        return pd.concat(summaries, axis=1).loc[list(order)]

    def plot(self, names: list[str] | str | None = None) -> "Figure":
        """A panel for each estimand, with each fit's estimate and interval."""
        from jaxstrat.results.plots import plot_comparison

        return plot_comparison(self.fits, names)

    def __repr__(self) -> str:
        return render_comparison(self.fits, self.table())
