"""Plots of a fit: a grid with one panel for each quantity."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxstrat.errors import ModelError, as_texts, require_choice
from jaxstrat.results import rankings
from jaxstrat.results.balance import plot_balance
from jaxstrat.results.fit import Fit
from jaxstrat.results.panels import COLOURS, intervals, panels, titled

_MOST_PANELS = 12


def plot(fit: Fit, kind: str, names: list[str] | str | None) -> Figure:
    painters: dict[str, Callable[[Axes, Fit, str], None]] = {
        "posterior": _posterior,
        "trace": _trace,
        "modes": _modes,
    }
    whole: dict[str, Callable[[Fit, tuple[str, ...]], Figure]] = {
        "rankogram": rankings.rankogram,
        "preferences": rankings.preferences,
        "balance": plot_balance,
    }
    require_choice("kind of plot", kind, [*painters, *whole])
    if kind in whole:
        return whole[kind](fit, as_texts("names", names))
    known = (
        fit.modes.columns.intersection(_table(fit).index) if kind == "modes" else _table(fit).index
    )
    chosen = _chosen(names, _headline(fit, known), known)
    if kind == "trace" and not fit._draws:
        raise ModelError(f"A fit by method {fit.method!r} has no chains to trace.")
    figure, grid = panels(chosen)
    for axes, name in zip(grid, chosen, strict=True):
        painters[kind](axes, fit, name)
    return titled(figure, fit.title, fit.converged)


def plot_comparison(fits: Mapping[str, Fit], names: list[str] | str | None) -> Figure:
    first, tables = next(iter(fits.values())), {name: _table(fit) for name, fit in fits.items()}
    known = pd.concat(tables.values()).index.unique()
    headlines = dict.fromkeys(name for fit in fits.values() for name in _headline(fit, known))
    chosen = _chosen(names, list(headlines), known)
    figure, grid = panels(chosen, size=(3.6, 0.8 + 0.35 * len(fits)))
    colours = [COLOURS[0 if fit.converged else 1] for fit in fits.values()]
    for axes, name in zip(grid, chosen, strict=True):
        rows = pd.concat(table.reindex([name]) for table in tables.values())
        intervals(axes, rows.set_axis(list(fits)), colours)
        axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    return titled(figure, first.title, all(fit.converged for fit in fits.values()))


def _chosen(names: list[str] | str | None, default: list[str], known: pd.Index) -> list[str]:
    chosen = list(as_texts("names", names)) or default
    for name in chosen:
        require_choice("quantity to plot called", name, known)
    return chosen


def _table(fit: Fit) -> pd.DataFrame:
    table = pd.concat([fit.summary(), fit.parameters()])
    return table[~table.index.duplicated()]


def _headline(fit: Fit, known: pd.Index) -> list[str]:
    """Effects and shares where the model has them, leaving out constants."""
    varying = [name for name, se in fit.summary()["se"].items() if se != 0 and name in known]
    chosen = [name for start in ("effect[", "share[") for name in varying if name.startswith(start)]
    return (chosen or varying)[:_MOST_PANELS]


def _posterior(axes: Axes, fit: Fit, name: str) -> None:
    row = _table(fit).loc[name]
    if fit._draws:
        draws = fit._draws[name].ravel()
        axes.hist(draws, bins=40, density=True, color=COLOURS[0], alpha=0.55, histtype="stepfilled")
    axes.plot([row["lower"], row["upper"]], [0, 0], color="black", linewidth=3, clip_on=False)
    axes.plot(
        row["estimate"], 0, "o", color="black", markerfacecolor="white", clip_on=False, zorder=3
    )
    axes.set(yticks=[], xlabel="estimate and 95% interval")
    axes.spines["left"].set_visible(False)


def _trace(axes: Axes, fit: Fit, name: str) -> None:
    for chain, colour in zip(fit._draws[name], COLOURS, strict=False):
        axes.plot(chain, color=colour, linewidth=0.5, alpha=0.7)
    axes.set_xlabel("draw")


def _modes(axes: Axes, fit: Fit, name: str) -> None:
    modes = fit.modes
    regular = modes["status"] == "ok"
    faces = np.where(regular, COLOURS[0], "white")
    axes.scatter(modes[name], modes["loglik"], c=faces, edgecolors=COLOURS[0])
    for number, mode in modes.iterrows():
        label = f"{mode['weight']:.0%}" if "weight" in mode else f"mode {number}"
        label = label if mode["status"] == "ok" else mode["status"]
        place = (mode[name], mode["loglik"])
        axes.annotate(label, place, xytext=(5, 3), textcoords="offset points", fontsize="small")
    axes.margins(0.2)
    axes.ticklabel_format(useOffset=False)
    axes.locator_params("x", nbins=3)
    axes.set_ylabel("log likelihood")
