"""Two intermediates and two outcomes, with blanks in all four, against SciPy."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from pytest import approx
from scipy.stats import kstest

import jaxstrat as js
import nested
from jaxstrat.data.table import Table
from jaxstrat.engine.estimator import Effort, checked_arrays


def table_of(rows=200, **options):
    generator = np.random.default_rng(1)
    return nested.simulate(nested.draw_parameters(generator), generator, rows, **options)[0]


@pytest.mark.usefixtures("float64")
def test_likelihood_gradient_and_estimands():
    table, model, generator = table_of(), nested.model(method="ml"), np.random.default_rng(2)
    sample = model.read(Table(table))
    plan = model.lower(sample.schema, Effort())
    data = checked_arrays(plan, sample)
    density, report = (
        jax.jit(partial(f, data=data)) for f in (plan.target.log_density, plan.target.report)
    )

    def named(position):
        return dict(zip(plan.names.reported, np.array(report(position)), strict=True))

    for spread in (0.1, 0.5):
        position, step = generator.normal(size=(2, plan.layout.model.size)) * [[spread], [1e-4]]
        (value, gradient), ours = density(position), named(position)
        assert value + data.units.loglik_shift == approx(nested.loglik(ours, table), rel=1e-9)
        ahead, behind = (nested.loglik(named(position + x), table) for x in (step, -step))
        assert 2 * gradient @ step == approx(ahead - behind, rel=1e-5)
        for name, expected in nested.estimands(ours, table["x"].to_numpy()).items():
            assert ours[name] == approx(expected, abs=1e-5), name


@pytest.mark.filterwarnings("ignore::jaxstrat.ConvergenceWarning")
def test_simulation_based_calibration():
    """The truth's rank is uniform, for the sample's own units too. Short runs will do for that."""
    generator, tables, truths = np.random.default_rng(1), [], []
    for _ in range(64):
        parameters = nested.draw_parameters(generator)
        table, own = nested.simulate(parameters, generator, 64)
        tables.append(table)
        truths.append(parameters | own | nested.estimands(parameters, table["x"].to_numpy()))
    model = nested.model(finite_sample=True, starts=8, method="hmc")
    fits = model.fit_many(tables, seed=1, ess=100, max_draws=256)
    for name in truths[0]:
        gaps = [fit.draws(name) - truth[name] for fit, truth in zip(fits, truths, strict=True)]
        # A share of the sample's own units often ties with the truth.
        ranks = np.array(
            [np.mean(x < -1e-6) + generator.uniform() * np.mean(abs(x) <= 1e-6) for x in gaps]
        )
        for values in (ranks, np.abs(2 * ranks - 1)):  # the second is sensitive to the width
            assert kstest(values, "uniform").pvalue > 0.01 / len(truths[0]), name


def test_only_estimands_that_exist_are_named():
    model = nested.model()
    names = model.lower(model.read(Table(table_of())).schema, Effort()).names.estimands
    assert {"effect[credits, 11/01]", "mean[active, new, 1]", "share[01/*0 | new]"} <= set(names)
    absent = {
        "effect[grade, anyway]",  # some members have no grade
        "effect[credits, new]",  # nor these any credits under control
        "effect[credits, 11/00]",  # always 0
        "effect[enrolled, new]",  # always 1
        "share[all]",
    }
    assert absent.isdisjoint(names)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"credits": 7}, "one of 6, 9, 12 and so on"),
        ({"credits": 3}, "one of 6, 9, 12 and so on"),
        ({"grade": 4.5}, r"outside \[0.5, 4\]"),
        ({"active": 0}, "must be 0 or blank unless 'active' is 1"),
        ({"credits": np.nan}, "'grade' depends on 'credits', which is missing"),
        ({"active": np.nan}, "'credits' is filled in but 'active'"),
        ({"enrolled": np.nan}, "'active' is filled in but 'enrolled'"),
        ({"x": np.nan}, "'x' is missing"),
    ],
    ids=str,
)
def test_a_bad_row_is_named(change, message):
    table = table_of()
    row = table["grade"].first_valid_index()
    table.loc[row, list(change)] = list(change.values())
    with pytest.raises(js.DataError, match=message) as caught:
        nested.model().fit(table)
    assert f"1 row ({row})" in str(caught.value)


def test_blanks_are_refused_unless_the_user_allows_them():
    with pytest.raises(js.DataError, match='missing="at random"'):
        nested.model(missing=None).fit(table_of())


@pytest.mark.parametrize("filler", [np.nan, 0])
def test_what_is_undefined_or_zero_may_be_stored_in_any_way(filler):
    table, model = table_of(gaps=0), nested.model(missing=None)
    other = table.copy()
    other.loc[table["enrolled"] == 0, ["active", "credits"]] = -99
    other.loc[table["active"] == 0, "grade"] = 1000
    other.loc[(table["enrolled"] == 1) & (table["active"] == 0), "credits"] = filler
    samples = [model.read(Table(one)) for one in (table, other)]
    plan = model.lower(samples[0].schema, Effort())
    jax.tree.map(np.testing.assert_array_equal, *(checked_arrays(plan, one) for one in samples))


@pytest.mark.parametrize(
    ("grade", "settings", "message"),
    [
        ({"formula": "grade ~ log(credits)"}, {}, "cannot use 'log.credits.'"),
        ({"formula": "grade ~ grade"}, {}, "cannot use 'grade'"),
        ({"formula": "credits ~ x"}, {}, "more than one outcome"),
        ({"defined_if": "enrolled"}, {}, "exists where that is undefined or fixed at 0"),
        ({}, {"exclusion": {"grade": ["11/11"]}}, "unless it holds for 'credits' too"),
        ({}, {"exclusion": {"grde": ["11/11"]}}, "Did you mean 'grade'"),
        ({}, {"exclusion": ["new"]}, "lacks an outcome"),
        ({}, {"ordering": ["11/11 > 11/01"]}, "by outcome"),
        ({}, {"membership": "~ credits"}, "before assignment"),
    ],
)
def test_mistakes_are_named(grade, settings, message):
    model = nested.model()
    with pytest.raises(js.ModelError, match=message):
        replace(model, outcome=[model.outcome[0], replace(model.outcome[1], **grade)], **settings)
