"""The look that all plots of fits share."""

import math
import textwrap
from collections.abc import Sequence

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#F0E442", "#000000")


def panels(
    titles: Sequence[str], columns: int = 3, size: tuple[float, float] = (3.4, 2.4)
) -> tuple[Figure, list[Axes]]:
    """A grid with a panel for each title."""
    columns = 2 if len(titles) == 4 else min(len(titles), columns)
    rows = math.ceil(len(titles) / columns)
    inches = max(size[0] * columns, 5), size[1] * rows + 0.5
    figure = plt.figure(figsize=inches, layout="constrained")
    for number, title in enumerate(titles, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
        axes.set_title(title, fontsize="medium", parse_math=False)
    return figure, figure.axes


def titled(figure: Figure, title: str, converged: bool) -> Figure:
    heading = textwrap.fill(title, int(11 * figure.get_figwidth()))
    if converged:
        figure.suptitle(heading, parse_math=False)
    else:
        figure.suptitle(f"NOT CONVERGED\n{heading}", color=COLOURS[1], parse_math=False)
    return figure


def intervals(axes: Axes, rows: pd.DataFrame, colours: Sequence[str]) -> None:
    """One line for each row of a summary, from the top down."""
    places = range(len(rows))
    axes.hlines(places, rows["lower"], rows["upper"], colors=colours, linewidth=2)
    axes.scatter(rows["estimate"], places, c=colours, zorder=3)
    axes.set_yticks(places, rows.index, parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
