"""Plots of a Monte Carlo study: its performance measures, and the replications behind them."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from jaxstrat.errors import ModelError, require_choice
from jaxstrat.simulation.performance import group_codes

# Okabe and Ito's palette, less the yellow that vanishes as a thin line on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Far apart in lightness, so that they also differ in grey.
COVERS, MISSES = "#9CCFEE", "#B84A00"
_DASHES = ("-", "--", "-.", ":")
_NOMINAL = 0.95
_Z = 1.959964
_MOST_PANELS = 36
_MOST_COLUMNS = 6
_MOST_LINES = 12
_MOST_LOLLIPOPS = 24
_MOST_INTERVALS = 400
_MOST_FILLED = 3
_PAIR = ["estimator", "estimand"]
_FILTERS = "Choose fewer with `estimands=`, `estimators=` or `where=`."


class _Scale(NamedTuple):
    label: str
    ideal: float | None


_SCALES = {
    "bias": _Scale("bias", 0.0),
    "empirical_se": _Scale("empirical SE", 0.0),
    "model_se": _Scale("model SE", None),
    "se_error": _Scale("error of the model SE (%)", 0.0),
    "mse": _Scale("mean squared error", 0.0),
    "coverage": _Scale("coverage", _NOMINAL),
    "bias_eliminated_coverage": _Scale("bias-eliminated coverage", _NOMINAL),
    "power": _Scale("power", None),
    "relative_precision": _Scale("gain in precision (%)", 0.0),
}


class _Split(NamedTuple):
    """The group of each row, and a label for each group."""

    codes: np.ndarray
    labels: list[str]


def lollipop(table: pd.DataFrame, factors: Sequence[str], measure: str = "bias") -> Figure:
    """A measure with its 95% Monte Carlo interval, in a panel for each cell."""
    scale = _scale(table, measure)
    cells, pairs = _cells(table, factors), _pairs(table)
    _require_few("panels", len(cells.labels), _MOST_PANELS)
    _require_few("lines in a panel", len(pairs.labels), _MOST_LOLLIPOPS)

    margin = 0.075 * max(map(len, pairs.labels))
    size = (2.5, 0.28 * len(pairs.labels) + 0.7)
    columns = _columns(len(cells.labels), _last_run(table, factors))
    figure, panels = _grid(cells.labels, columns, size, margin, sharex=True)
    values = table[measure].to_numpy(dtype=float)
    reaches = _Z * table[f"{measure}_mcse"].to_numpy(dtype=float)
    for number, axes in enumerate(panels):
        here = cells.codes == number
        _lollipops(axes, pairs.codes[here], values[here], reaches[here], scale.ideal)
        axes.set_yticks(range(len(pairs.labels)), pairs.labels, parse_math=False)
        axes.set_ylim(len(pairs.labels) - 0.4, -0.6)
        axes.tick_params("y", length=0, labelleft=number % columns == 0)
    figure.supxlabel(f"{scale.label}, with 95% Monte Carlo interval", fontsize="medium")
    _heading(figure, table)
    return figure


def nested_loop(table: pd.DataFrame, factors: Sequence[str], measure: str = "bias") -> Figure:
    """A measure across all cells, the first factor changing slowest (Rücker and Schwarzer 2014)."""
    scale = _scale(table, measure)
    pairs = _pairs(table)
    _require_few("lines", len(pairs.labels), _MOST_LINES)
    levels = {name: _levels(table[name]) for name in _varying(table, factors)}
    ranks = np.array([level.codes for level in levels.values()]).reshape(len(levels), len(table))
    # Only cells that were run take a place, so a partial grid leaves no holes.
    cells, places = np.unique(ranks.T, axis=0, return_inverse=True)
    values = np.full((len(pairs.labels), len(cells)), np.nan)
    values[pairs.codes, places.ravel()] = table[measure].to_numpy(dtype=float)

    heights = [3.4, 0.48 * len(levels)] if levels else [3.4]
    width = float(np.clip(len(cells) / 12, 7.5, 14))
    figure = plt.figure(figsize=(width, sum(heights) + 1), layout="constrained")
    axes, *below = figure.subplots(len(heights), height_ratios=heights, squeeze=False).ravel()
    edges = np.arange(len(cells) + 1)
    for number, line in enumerate(np.where(np.isfinite(values), values, np.nan)):
        axes.stairs(line, edges, baseline=None, **_style(number))
    if scale.ideal is not None:
        axes.axhline(scale.ideal, color="0.45", linewidth=0.8, zorder=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set(xlim=(0, len(cells)), xticks=[], ylabel=scale.label)
    if levels:
        _factor_steps(below[0], levels, cells)
    figure.axes[-1].set_xlabel(f"{len(cells):,} cells" if levels else "one cell")
    _legend(figure, _pair_handles(pairs), pairs.labels)
    _heading(figure, table)
    return figure


def zip_plot(rows: pd.DataFrame, factors: Sequence[str]) -> Figure:
    """Intervals about the truth, ranked by |z|: a panel for each cell, estimator and estimand."""
    rows = rows[rows["usable"] & rows[["lower", "upper", "truth"]].notna().all(axis=1)]
    if rows.empty:
        raise ModelError(
            "There is nothing to draw: a zip plot needs usable replications with an interval and "
            "a truth. Choose others with `estimands=`, `estimators=` or `where=`."
        )
    pairs = _pairs(rows)
    split = _crossed(_cells(rows, factors), pairs)
    _require_few("panels", len(split.labels), _MOST_PANELS)

    run = len(pairs.labels) if len(pairs.labels) > 1 else _last_run(rows, factors)
    figure, panels = _grid(split.labels, _columns(len(split.labels), run), (2.5, 2.5))
    parts = [part for _, part in rows.groupby(split.codes)]
    zips = [_ranked_intervals(part) for part in parts]
    # Panels that aim at the same truth share a scale, so that their widths can be compared.
    targets = group_codes(pd.concat([part.iloc[:1] for part in parts]), ["target"])
    spans = np.array([[_bulk(ends[:, 0])[0], _bulk(ends[:, 1])[1]] for ends, _ in zips])
    for axes, target, (ends, coverage) in zip(panels, targets, zips, strict=True):
        _zip(axes, ends, coverage, _padded(np.append(spans[targets == target], 0.0)))
    handles = [Line2D([], [], color=colour, linewidth=4) for colour in (COVERS, MISSES)]
    handles.append(Line2D([], [], color="black", linestyle="--", linewidth=0.8))
    _legend(figure, handles, ["covers", "misses", "nominal 95%"], "interval minus truth")
    figure.supylabel("centile of |z|", fontsize="medium")
    _heading(figure, rows)
    return figure


def histogram(rows: pd.DataFrame, factors: Sequence[str]) -> Figure:
    """The estimates, overlaid in a panel for each cell and each truth that they aim at."""
    rows = rows[rows["usable"]]
    if rows.empty:
        raise ModelError(
            "There is nothing to draw: no replication is usable. "
            "Choose others with `estimands=`, `estimators=` or `where=`."
        )
    pairs, targets = _pairs(rows), _split(rows, ["target"], "{value}")
    split = _crossed(_cells(rows, factors), targets)
    _require_few("panels", len(split.labels), _MOST_PANELS)
    _require_few("lines", len(pairs.labels), _MOST_LINES)

    run = len(targets.labels) if len(targets.labels) > 1 else _last_run(rows, factors)
    figure, panels = _grid(split.labels, _columns(len(split.labels), run), (2.9, 2.3))
    estimate, truth = (rows[name].to_numpy(dtype=float) for name in ("estimate", "truth"))
    varies = False
    for number, axes in enumerate(panels):
        here = split.codes == number
        known = truth[here & np.isfinite(truth)]
        varies |= bool(known.size and np.ptp(known) > 0)
        _histograms(axes, estimate[here], pairs.codes[here], [known.mean()] if known.size else [])
    handles, labels = _pair_handles(pairs), pairs.labels
    if np.isfinite(truth).any():
        handles.append(Line2D([], [], color="0.25", marker="|", markersize=12, linestyle=""))
        labels = [*labels, "mean truth" if varies else "truth"]
    _legend(figure, handles, labels, "estimate")
    figure.supylabel("share of replications", fontsize="medium")
    _heading(figure, rows)
    return figure


def _scale(table: pd.DataFrame, measure: str) -> _Scale:
    """How to draw the measure, once it is known that there is something to draw."""
    require_choice("measure to plot called", measure, _SCALES)
    if measure not in table:
        raise ModelError(f"To plot {measure!r}, name the estimator to compare to in `reference=`.")
    if not np.isfinite(table[measure].to_numpy(dtype=float)).any():
        raise ModelError(
            f"There is nothing to draw: no estimator has a value of {measure!r}. Choose another "
            "measure, or other results with `estimands=`, `estimators=` or `where=`."
        )
    return _SCALES[measure]


def _require_few(what: str, count: int, most: int) -> None:
    if count > most:
        raise ModelError(f"The plot would have {count:,} {what}; {most} fit. {_FILTERS}")


def _varying(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    return [name for name in names if frame[name].nunique(dropna=False) > 1]


def _shown(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float | np.floating) else str(value)


def _split(frame: pd.DataFrame, keys: Sequence[str], form: str, joint: str = ", ") -> _Split:
    """Group by the keys, naming each group by those of them that vary."""
    keys = _varying(frame, keys)
    codes = group_codes(frame, keys)
    labels = [
        joint.join(form.format(key=key, value=_shown(frame[key].iloc[row])) for key in keys)
        for row in np.unique(codes, return_index=True)[1]
    ]
    return _Split(codes, labels)


def _cells(frame: pd.DataFrame, factors: Sequence[str]) -> _Split:
    return _split(frame, factors, "{key}={value}")


def _pairs(frame: pd.DataFrame) -> _Split:
    codes, labels = _split(frame, _PAIR, "{value}", ": ")
    return _Split(codes, labels if len(labels) > 1 else [str(frame["estimator"].iloc[0])])


def _crossed(outer: _Split, inner: _Split) -> _Split:
    """The combinations that occur, the outer changing slowest."""
    size = len(inner.labels)
    present, codes = np.unique(outer.codes * size + inner.codes, return_inverse=True)
    lines = [(inner.labels[code % size], outer.labels[code // size]) for code in present]
    return _Split(codes, ["\n".join(filter(None, pair)) for pair in lines])


def _levels(column: pd.Series) -> _Split:
    """Numbers in rising order, and text in the order given."""
    numeric = pd.api.types.is_numeric_dtype(column)
    codes, levels = pd.factorize(column, sort=numeric, use_na_sentinel=False)
    return _Split(codes, [_shown(level) for level in levels])


def _last_run(frame: pd.DataFrame, factors: Sequence[str]) -> int:
    varying = _varying(frame, factors)
    return frame[varying[-1]].nunique(dropna=False) if varying else 1


def _columns(panels: int, run: int) -> int:
    """A near-square grid, in which panels that repeat every `run` line up if they can."""
    wanted = panels if panels <= 3 else math.ceil(math.sqrt(panels))
    aligned = range(run, min(panels, _MOST_COLUMNS) + 1, run)
    return min(aligned, key=lambda n: (-panels % n > 0, abs(n - wanted)), default=wanted)


def _grid(
    titles: list[str],
    columns: int,
    size: tuple[float, float],
    margin: float = 0.5,
    sharex: bool = False,
) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(titles) / columns)
    width = max(size[0] * columns, 5.4)
    titles = [_wrapped(title, int(12 * width / columns)) for title in titles]
    height = size[1] + 0.15 * max(title.count("\n") for title in titles)
    layout = ConstrainedLayoutEngine(h_pad=0.07, w_pad=0.07)
    figure = plt.figure(figsize=(width + margin, height * rows + 1), layout=layout)
    for number, title in enumerate(titles, 1):
        shared = figure.axes[0] if sharex and figure.axes else None
        axes = figure.add_subplot(rows, columns, number, sharex=shared)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=4)
        axes.tick_params(labelsize="small")
        axes.set_title(title, fontsize=9, parse_math=False)
    return figure, figure.axes


def _wrapped(text: str, width: int) -> str:
    lines = (textwrap.fill(line, width, break_on_hyphens=False) for line in text.split("\n"))
    return "\n".join(lines)


def _heading(figure: Figure, frame: pd.DataFrame) -> None:
    """Name the estimator or estimand that the labels leave out because all share it."""
    varying = _varying(frame, _PAIR)
    shared = [key for key in _PAIR if key not in varying] if varying else ["estimand"]
    if shared:
        heading = _wrapped(str(frame[shared[0]].iloc[0]), int(9 * figure.get_figwidth()))
        figure.suptitle(heading, parse_math=False)


def _style(number: int) -> dict[str, Any]:
    colour, dashes = COLOURS[number % len(COLOURS)], _DASHES[number % len(_DASHES)]
    return {"color": colour, "linestyle": dashes, "linewidth": 1.4}


def _pair_handles(pairs: _Split) -> list[Artist]:
    return [Line2D([], [], **_style(number)) for number in range(len(pairs.labels))]


def _legend(
    figure: Figure, handles: Sequence[Artist], labels: list[str], xlabel: str | None = None
) -> None:
    """A legend under the panels. Its title serves as their x label, which it would overlap."""
    fitting = int(figure.get_figwidth() / (0.07 * max(map(len, labels)) + 0.65))
    rows = math.ceil(len(labels) / max(fitting, 1))
    figure.set_figheight(figure.get_figheight() + 0.2 * (rows - 1))
    legend = figure.legend(
        handles,
        ["-"] * len(labels),
        loc="outside lower center",
        ncols=math.ceil(len(labels) / rows),
        title=xlabel,
        frameon=False,
        fontsize="small",
    )
    # Set afterwards, since Matplotlib may drop a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)


def _note(axes: Axes, text: str) -> None:
    axes.text(1, 0.99, text, transform=axes.transAxes, fontsize="small", ha="right", va="top")


def _lollipops(
    axes: Axes, places: np.ndarray, values: np.ndarray, reaches: np.ndarray, ideal: float | None
) -> None:
    if ideal is not None:
        axes.axvline(ideal, color="black", linewidth=0.8)
    drawn = np.isfinite(values)
    for place in places[~drawn]:
        where = axes.get_yaxis_transform()
        axes.text(0.02, place, "no value", transform=where, va="center", color="0.45", size=8)
    places, values, reaches = places[drawn], values[drawn], reaches[drawn]
    colours = [COLOURS[place % len(COLOURS)] for place in places]
    axes.hlines(places, ideal or 0.0, values, colors=colours, linewidth=1, label="stems")
    ends = (values - reaches, values + reaches)
    axes.hlines(places, *ends, colors=colours, linewidth=7, alpha=0.35, label="intervals")
    axes.scatter(values, places, s=18, color=colours, zorder=3, label="values")
    axes.spines["left"].set_visible(False)


def _factor_steps(axes: Axes, levels: dict[str, _Split], cells: np.ndarray) -> None:
    edges = np.arange(len(cells) + 1)
    for number, (name, level) in enumerate(levels.items()):
        heights = 0.45 * cells[:, number] / (len(level.labels) - 1) - number
        axes.stairs(heights, edges, baseline=None, color="0.3", linewidth=1)
        shown = level.labels
        shown = shown if len(shown) <= 10 else [*shown[:4], "…", shown[-1]]
        label = f"{name}: {', '.join(shown)}"
        axes.text(0, 0.52 - number, label, fontsize="small", va="bottom", parse_math=False)
    axes.set(xlim=(0, len(cells)), ylim=(0.9 - len(levels), 0.9), xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _bulk(values: np.ndarray) -> tuple[float, float]:
    """The least and greatest values that are not far outside the quartiles."""
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 0.0
    low, high = np.quantile(values, [0.25, 0.75])
    if low == high:
        low, high = np.quantile(values, [0.05, 0.95], method="nearest")
    kept = values[(low - 4 * (high - low) <= values) & (values <= high + 4 * (high - low))]
    return kept.min(), kept.max()


def _padded(points: np.ndarray) -> tuple[float, float]:
    low, high = points.min(), points.max()
    # Values that differ only by rounding cannot be told apart on an axis.
    spread = high - low > 1e-12 * abs(high)
    pad = 0.04 * (high - low) if spread else 0.05 * abs(high) or 0.5
    return low - pad, high + pad


def _ranked_intervals(rows: pd.DataFrame) -> tuple[np.ndarray, float]:
    """Evenly thinned ends of intervals about the truth, by rising |z|, and the coverage of all."""
    ends = rows[["lower", "upper"]].to_numpy(dtype=float) - rows[["truth"]].to_numpy(dtype=float)
    error = (rows["estimate"] - rows["truth"]).to_numpy(dtype=float)
    se = rows["se"].to_numpy(dtype=float)
    with np.errstate(all="ignore"):
        # Without a standard error, the arm of the interval that faces the truth implies one.
        arm = np.abs(np.where(error > 0, ends[:, 0], ends[:, 1]) - error)
        z = np.where(error == 0, 0.0, np.abs(error) / np.where(np.isnan(se), arm / _Z, se))
    shown = min(len(z), _MOST_INTERVALS)
    ranks = ((np.arange(shown) + 0.5) * len(z) / shown).astype(int)
    return ends[np.argsort(z)[ranks]], float(_covers(ends).mean())


def _covers(ends: np.ndarray) -> np.ndarray:
    return (ends[:, 0] <= 0) & (ends[:, 1] >= 0)


def _zip(axes: Axes, ends: np.ndarray, coverage: float, limits: tuple[float, float]) -> None:
    centiles = 100 * (np.arange(len(ends)) + 0.5) / len(ends)
    covers = _covers(ends)
    ends = np.clip(ends, *limits)
    thickness = float(np.clip(130 / len(ends), 0.6, 3))
    for label, chosen, colour in (("covers", covers, COVERS), ("misses", ~covers, MISSES)):
        axes.hlines(centiles[chosen], *ends[chosen].T, color=colour, lw=thickness, label=label)
    axes.axvline(0, ymax=100 / 110, color="black", linewidth=0.8)
    axes.axhline(100 * _NOMINAL, color="black", linestyle="--", linewidth=0.8)
    axes.set(xlim=limits, ylim=(0, 110), yticks=[5, 50, 95])
    _note(axes, f"{coverage:.1%} cover")


def _histograms(axes: Axes, estimate: np.ndarray, pairs: np.ndarray, truth: list[float]) -> None:
    samples = {int(pair): estimate[pairs == pair] for pair in np.unique(pairs)}
    low, high = _padded(np.append([_bulk(sample) for sample in samples.values()], truth))
    bins = np.clip(3 * np.cbrt(max(map(len, samples.values()))), 10, 80)
    edges = np.linspace(low, high, int(bins) + 1)
    for pair, sample in samples.items():
        shares = np.histogram(sample, edges)[0] / len(sample)
        if len(samples) <= _MOST_FILLED:
            axes.stairs(shares, edges, fill=True, color=_style(pair)["color"], alpha=0.12, lw=0)
        axes.stairs(shares, edges, **_style(pair))
    for value in truth:
        axes.axvline(value, ymax=0.9, color="0.25", linewidth=1)
    axes.set_xlim(low, high)
    axes.margins(y=0.15)
    if off := np.count_nonzero((estimate < low) | (estimate > high)):
        _note(axes, f"{off:,} off the axis")
