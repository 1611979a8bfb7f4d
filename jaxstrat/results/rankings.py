"""Plots of a ranking outcome. They read the summary alone, so they work on a saved fit."""

import re
from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxstrat.errors import ModelError, require_choice
from jaxstrat.results.fit import Fit
from jaxstrat.results.panels import COLOURS, intervals, panels, titled

_MEAN = re.compile(r"mean\[(?P<outcome>.+?): (?P<score>.+), (?P<who>[^,]+), (?P<arm>[01])\]")
_ARMS = {"0": "control", "1": "treated"}


def rankogram(fit: Fit, strata: Sequence[str] | None) -> Figure:
    """Each item's chance of being in the top k, with a panel for each arm."""
    means = _means(fit, strata, r"(?P<item>.+) (?:first|in top (?P<top>\d+))")
    means["top"] = means["top"].fillna("1").astype(int)
    places, groups = (
        np.arange(1, means["top"].max() + 2),
        means.groupby(["title", "arm"], sort=False),
    )
    figure, grid = panels([f"{title}, {_ARMS[arm]}" for title, arm in groups.groups], columns=2)
    for axes, (_, group) in zip(grid, groups, strict=True):
        for (item, own), colour in zip(group.groupby("item", sort=False), cycle(COLOURS)):
            # A chance that the orders fix has no estimand: it is 0 before the others, 1 after.
            curve = own.set_index("top")[["estimate", "lower", "upper"]].reindex(places)
            curve = curve.mask(
                curve.isna(), pd.Series(places > own["top"].min(), places, float), axis=0
            )
            sucra = curve["estimate"].iloc[:-1].mean()
            axes.plot(curve["estimate"], "o-", color=colour, label=f"{item}, SUCRA {sucra:.2f}")
            axes.fill_between(
                places, curve["lower"], curve["upper"], color=colour, alpha=0.15, lw=0
            )
        axes.set(xticks=places, ylim=(0, 1.03), xlabel="rank", ylabel="cumulative probability")
        for text in axes.legend(frameon=False, fontsize="small", loc="lower right").get_texts():
            text.set_parse_math(False)
    return titled(figure, fit.title, fit.converged)


def preferences(fit: Fit, strata: Sequence[str] | None) -> Figure:
    """The chance that one item comes before another, in each arm."""
    groups = _means(fit, strata, r"(?P<pair>.+ before .+)").groupby("title", sort=False)
    height = max(2.4, 0.25 * groups.size().max())
    figure, grid = panels(list(map(str, groups.groups)), columns=2, size=(4.6, height))
    for axes, (_, group) in zip(grid, groups, strict=True):
        rows = group.sort_values(["pair", "arm"])
        labels = rows["pair"] + ", " + rows["arm"].map(_ARMS)
        intervals(axes, rows.set_index(labels), [COLOURS[int(arm)] for arm in rows["arm"]])
        axes.axvline(0.5, color="grey", linewidth=0.5)
        axes.set(xlim=(0, 1), xlabel="probability and 95% interval")
    return titled(figure, fit.title, fit.converged)


def _means(fit: Fit, strata: Sequence[str] | None, score: str) -> pd.DataFrame:
    """The rows of the summary for such scores: by default the whole sample's, if it has any."""
    summary = fit.summary()
    means = summary.join(summary.index.to_series().str.extract(f"^{_MEAN.pattern}$")).dropna(
        subset="who"
    )
    rankings = means.loc[means["score"].str.startswith("SUCRA "), "outcome"].unique()
    if not len(rankings):
        raise ModelError("This plot needs a fit with a jaxstrat.Ranking outcome.")
    means = means[means["outcome"].isin(rankings) & means["score"].str.fullmatch(score)]
    known = list(means["who"].unique())
    chosen = strata or (["all"] if "all" in known else known)
    for name in chosen:
        require_choice("stratum", name, known)
    means = means[means["who"].isin(chosen)]
    means = means.assign(title=means["outcome"] + " in " + means["who"])
    return means.join(means["score"].str.extract(f"^{score}$"))
