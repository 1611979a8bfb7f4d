"""What the plots of a Monte Carlo study draw."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from pytest import approx

from jaxstrat.errors import ModelError
from jaxstrat.simulation.performance import MEASURES, measure
from jaxstrat.simulation.plots import histogram, lollipop, nested_loop, zip_plot

pytestmark = pytest.mark.filterwarnings("error")

PLOTS = [lollipop, nested_loop, zip_plot, histogram]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def study(estimators=("a", "b"), replications=50, **grid):
    rng = np.random.default_rng(0)
    parts = []
    for *cell, estimator in itertools.product(*grid.values(), estimators):
        estimate, se = rng.normal(2.3, 1, replications), rng.uniform(0.7, 1.2, replications)
        columns = dict(zip(grid, cell, strict=True)) | {
            "replication": np.arange(replications),
            "estimator": estimator,
            "estimand": "effect",
            "target": "effect",
            "status": "ok",
            "estimate": estimate,
            "se": se,
            "lower": estimate - 1.96 * se,
            "upper": estimate + 1.96 * se,
            "truth": 2.0,
            "usable": True,
        }
        parts.append(pd.DataFrame(columns))
    rows = pd.concat(parts, ignore_index=True)
    return rows.astype(dict.fromkeys(["estimator", "estimand", "target", "status"], "category"))


def draw(plot, rows, factors):
    return plot(measure(rows, factors) if plot in (lollipop, nested_loop) else rows, factors)


def layer(axes, label):
    return next(artist for artist in axes.collections if artist.get_label() == label)


def segments(axes, label):
    return np.reshape(layer(axes, label).get_segments(), (-1, 2, 2))


def steps(axes):
    return [patch.get_data().values for patch in axes.patches if not patch.get_fill()]


def texts(artist):
    return [text.get_text() for text in artist.texts]


def test_lollipops_show_the_measure_its_interval_and_the_ideal():
    table = measure(study(n=[10, 20], rho=[0.5]), ["n", "rho"])
    figure = lollipop(table, ["n", "rho"], "coverage")
    assert [axes.get_title() for axes in figure.axes] == ["n=10", "n=20"]
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["a", "b"]
    assert figure.get_suptitle() == "effect"
    for axes, (_, cell) in zip(figure.axes, table.groupby("n"), strict=True):
        value, reach = cell["coverage"].to_numpy(), 1.96 * cell["coverage_mcse"].to_numpy()
        assert layer(axes, "values").get_offsets().tolist() == [[value[0], 0], [value[1], 1]]
        ends = np.column_stack([value - reach, value + reach])
        assert segments(axes, "intervals")[:, :, 0] == approx(ends, abs=1e-4)
        assert axes.lines[0].get_xdata() == [0.95, 0.95]


def test_an_estimator_without_a_value_keeps_its_place():
    rows = study()
    rows["usable"] = rows["estimator"] == "b"
    (axes,) = draw(lollipop, rows, []).axes
    assert texts(axes) == ["no value"]
    assert layer(axes, "values").get_offsets()[:, 1].tolist() == [1]


@pytest.mark.parametrize("plot", [lollipop, nested_loop])
def test_every_measure_can_be_drawn(plot):
    table = measure(study(), [], reference="a")
    for name in MEASURES:
        assert len(plot(table, [], name).axes[0].lines) == (name not in ("power", "model_se"))


def test_the_nested_loop_orders_a_partial_grid():
    factors = ["n", "fixed", "errors"]
    table = measure(study(n=[20, 10], fixed=[1], errors=["t", "normal"]), factors)
    table["bias"] = np.arange(8.0)
    figure = nested_loop(table.drop([2, 3, 5]), factors)
    top, bottom = figure.axes
    np.testing.assert_array_equal(steps(top), [[4, 6, 0], [np.nan, 7, 1]])
    assert texts(bottom) == ["n: 10, 20", "errors: t, normal"]
    assert [(line > line.min()).tolist() for line in steps(bottom)] == [[0, 0, 1], [0, 1, 0]]
    assert texts(figure.legends[0]) == ["a", "b"]


@pytest.mark.parametrize("has_se", [True, False])
def test_the_zip_plot_ranks_intervals_about_a_varying_truth(has_se):
    rows = study(["a"], 200)
    rows["truth"] += np.linspace(-1, 1, 200)
    rows.loc[:9, "usable"] = False
    used = rows[10:]
    order = np.argsort(((used["estimate"] - used["truth"]).abs() / used["se"]).to_numpy())
    ends = used[["lower", "upper"]].sub(used["truth"], axis=0).to_numpy()[order]
    (axes,) = zip_plot(rows if has_se else rows.assign(se=np.nan), []).axes
    covers, misses = segments(axes, "covers"), segments(axes, "misses")
    assert np.concatenate([covers, misses])[:, :, 0] == approx(ends)
    assert len(misses) == (ends.prod(axis=1) > 0).sum() > 0
    assert covers[:, 0, 1].max() < misses[:, 0, 1].min()
    assert (layer(axes, "covers").get_color() != layer(axes, "misses").get_color()).any()
    assert axes.lines[1].get_ydata() == [95, 95]


def test_thinning_keeps_the_share_that_miss():
    rows = study(["a"], 100_000)
    coverage = measure(rows, []).loc[0, "coverage"]
    (axes,) = zip_plot(rows, []).axes
    covers, misses = len(segments(axes, "covers")), len(segments(axes, "misses"))
    assert covers + misses == 400
    assert covers / 400 == approx(coverage, abs=1 / 400)
    assert texts(axes) == [f"{coverage:.1%} cover"]


def test_unbounded_intervals_run_to_the_edge():
    rows = study(["a"])
    rows.loc[0, ["se", "lower", "upper"]] = [np.inf, -np.inf, np.inf]
    (axes,) = zip_plot(rows, []).axes
    assert segments(axes, "covers")[0, :, 0] == approx(axes.get_xlim())


def test_the_histogram_leaves_wild_estimates_off_the_axis_and_counts_them():
    rows = study(replications=100)
    rows.loc[:3, "estimate"] = [1e8, -500, 90, 1e3]
    rows.loc[3, "usable"] = False
    figure = histogram(rows, [])
    (axes,) = figure.axes
    assert texts(axes) == ["3 off the axis"]
    assert np.ptp(axes.get_xlim()) < 10
    assert [shares.sum() for shares in steps(axes)] == approx([96 / 99, 1])
    assert axes.lines[0].get_xdata() == [2, 2]
    assert texts(figure.legends[0]) == ["a", "b", "truth"]


def test_the_histogram_separates_targets_and_needs_no_truth():
    rows = study(n=[1, 2]).assign(truth=np.nan, target=lambda rows: rows["estimator"])
    figure = histogram(rows, ["n"])
    assert [axes.get_title() for axes in figure.axes] == ["a\nn=1", "b\nn=1", "a\nn=2", "b\nn=2"]
    assert not any(axes.lines or axes.texts for axes in figure.axes)


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize("replications", [1, 5])
def test_constant_estimates_can_be_drawn(plot, replications):
    rows = study(["a"], replications).assign(estimate=0.1, se=0.0, lower=0.1, upper=0.1, truth=0.1)
    draw(plot, rows, []).canvas.draw()


@pytest.mark.parametrize("plot", PLOTS)
def test_names_show_as_typed(plot):
    estimator, factor, level, estimand = r"_a $\bad$", r"$\no$", r"$\worse$", r"$\worst$"
    rows = study([estimator, "b"], **{factor: [level, "x"]}).assign(estimand=estimand)
    figure = draw(plot, rows, [factor])
    figure.canvas.draw()
    shown = [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert not any(text.get_parse_math() for text in shown)
    for name in (estimator, factor, level, estimand):
        assert any(name in text.get_text() for text in shown), name


@pytest.mark.parametrize("plot", PLOTS)
def test_too_much_or_nothing_to_draw_is_refused_with_the_remedy(plot):
    many = study([f"e{number}" for number in range(37)], 3)
    with pytest.raises(ModelError, match=r"37 (panels|lines).*estimators="):
        draw(plot, many, [])
    for rows in (study().assign(usable=False), study().iloc[:0]):
        with pytest.raises(ModelError, match=r"nothing to draw.*where="):
            draw(plot, rows, [])
    assert not plt.get_fignums()


@pytest.mark.parametrize("plot", [lollipop, zip_plot, histogram])
def test_too_many_cells_are_refused(plot):
    with pytest.raises(ModelError, match=r"37 panels.*where="):
        draw(plot, study(["a"], 3, n=range(37)), ["n"])


@pytest.mark.parametrize("plot", [lollipop, nested_loop])
def test_a_measure_that_is_not_there_is_refused(plot):
    table = measure(study(), [])
    with pytest.raises(ModelError, match="Did you mean 'coverage'"):
        plot(table, [], "coverge")
    with pytest.raises(ModelError, match="reference="):
        plot(table, [], "relative_precision")
