"""Plots of a fit: a grid with one panel for each quantity."""

import math
import textwrap
from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxstrat.errors import ModelError, require_choice
from jaxstrat.results.fit import Fit

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#F0E442", "#000000")
_MOST_PANELS = 12


def plot(fit: Fit, kind: str, names: list[str] | str | None) -> Figure:
    panels: dict[str, Callable[[Axes, Fit, str], None]] = {
        "posterior": _posterior,
        "trace": _trace,
        "modes": _modes,
    }
    require_choice("kind of plot", kind, panels)
    known = (
        fit.modes.columns.intersection(_table(fit).index) if kind == "modes" else _table(fit).index
    )
    names = [names] if isinstance(names, str) else names or _headline(fit, known)
    for name in names:
        require_choice("quantity to plot called", name, known)
    if kind == "trace" and not fit._draws:
        raise ModelError(f"A fit by method {fit.method!r} has no chains to trace.")

    columns = 2 if len(names) == 4 else min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    figure = plt.figure(figsize=(max(3.4 * columns, 5), 2.4 * rows + 0.5), layout="constrained")
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
        axes.set_title(name, fontsize="medium", parse_math=False)
        panels[kind](axes, fit, name)
    heading = textwrap.fill(fit.title, 40 * max(columns, 1) + 15)
    if fit.converged:
        figure.suptitle(heading, parse_math=False)
    else:
        figure.suptitle(f"NOT CONVERGED\n{heading}", color=COLOURS[1], parse_math=False)
    return figure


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
