"""The plot of a check of balance."""

from itertools import cycle

from matplotlib.figure import Figure

from jaxstrat.errors import require_choice
from jaxstrat.results.fit import Fit
from jaxstrat.results.panels import COLOURS, panels, titled


def plot_balance(fit: Fit, names: tuple[str, ...]) -> Figure:
    """A line for each covariate across the bandwidths, with the threshold and the suggestion."""
    table = fit.balance()
    for name in names:
        require_choice("covariate", name, table.index)
    table = table.loc[list(names) or table.index]
    bandwidths = table.columns.get_level_values("bandwidth")
    figure, (axes,) = panels([""], size=(7.5, 3.8))
    styles = zip(cycle(COLOURS), cycle("osD^v"))
    for (name, values), (colour, marker) in zip(table.iterrows(), styles, strict=False):
        axes.plot(bandwidths, values, color=colour, marker=marker, markersize=4, label=f" {name}")
    axes.axhline(fit.threshold or 0, color="grey", linestyle=":", label=" threshold")
    if fit.suggested_bandwidth is not None:
        axes.axvline(fit.suggested_bandwidth, color="grey", linestyle="--", label=" suggested")
    axes.set(xlabel="bandwidth", ylabel="probability", ylim=(-0.02, 1.02))
    for text in figure.legend(loc="outside right center", frameon=False).get_texts():
        text.set_parse_math(False)
    return titled(figure, fit.title, fit.converged)
