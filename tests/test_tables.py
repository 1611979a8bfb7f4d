"""Awkward tables give the clean table's answer; bad ones, an error that names the cause."""

import formulaic
import numpy as np
import pandas as pd
import polars
import pytest

import jaxstrat as js
from jaxstrat.data import formula
from jaxstrat.data.table import Table
from synthetic import count_model, trial, usual_model

CLEAN = trial()
SAME = {
    "floats": lambda t: t.astype({"z": float, "d": float}),
    "booleans": lambda t: t.astype({"z": bool, "d": bool}),
    "nullable": lambda t: t.astype({"z": "Int64", "d": "boolean", "y": "Float64"}),
    "arrow": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "categorical arm": lambda t: t.astype({"z": "category"}),
    "duplicated index": lambda t: t.set_axis([7] * len(t)),
    "shuffled": lambda t: t.sample(frac=1, random_state=1),
    "polars": polars.from_pandas,
    "dict": lambda t: t.to_dict("list"),
    "covariate times 1e6": lambda t: t.assign(age=1e6 * t.age),
    "covariate like a year": lambda t: t.assign(age=2000 + t.age / 2),
    "gaps elsewhere": lambda t: t.assign(site=None),
}


def assert_same(fit, expected):
    pd.testing.assert_frame_equal(fit.summary(), expected.summary(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("change", SAME)
def test_the_same_answer(change):
    model, original = usual_model(method="ml"), CLEAN.copy()
    assert_same(model.fit(SAME[change](original)), model.fit(CLEAN))
    pd.testing.assert_frame_equal(original, CLEAN)


def test_awkward_names_and_a_named_level():
    table = CLEAN.rename(columns={"age": "âge (ans)", "y": "pain.score"})
    table["the arm"] = table.pop("z").map({1: "active", 0: "placebo"})
    model = usual_model("pain.score ~ `âge (ans)`", "ml", ("the arm", "active"))
    assert_same(model.fit(table), usual_model(method="ml").fit(CLEAN))


@pytest.mark.parametrize("filler", [np.nan, 0, -99, np.inf, "dead"])
def test_an_undefined_outcome_is_ignored(filler):
    strata = js.truncation("z", "d", monotone="increasing")
    model = js.PrincipalStrata(strata, js.Gaussian("y ~ age"), method="ml")
    assert_same(model.fit(CLEAN.assign(y=CLEAN.y.where(CLEAN.d == 1, filler))), model.fit(CLEAN))


def test_counts_are_repeated_rows_and_membership_keeps_the_index():
    counts = js.datasets.vitamin_a()
    rows = counts.loc[counts.index.repeat(counts.n)].sample(frac=1, random_state=1)
    model = count_model("ml")
    assert_same(model.fit(rows), model.fit(counts, counts="n"))
    expected = model.fit(counts, counts="n").membership().loc[rows.index]
    pd.testing.assert_frame_equal(model.fit(rows).membership(), expected, atol=1e-6)


def with_cell(column, value):
    return CLEAN.assign(**{column: CLEAN[column].mask(CLEAN.index.isin([3, 8]), value)})


@pytest.mark.parametrize(
    ("text", "table", "message"),
    [
        ("y ~ 1", CLEAN.assign(z=CLEAN.z + 1), r"levels.*\('z', level\)"),
        ("y ~ 1", CLEAN.assign(z=CLEAN.z.map({1: "active", 0: "placebo"})), "placebo"),
        ("y ~ 1", with_cell("d", 2), "'d' must be binary"),
        ("y ~ 1", with_cell("y", np.nan), r"'y' is missing in 2 rows \(3, 8\).*truncation"),
        ("y ~ age", with_cell("age", np.nan), r"'age' is missing in 2 rows \(3, 8\)"),
        ("y ~ age", with_cell("age", np.inf), r"'age' is infinite.*\(3, 8\)"),
        ("y ~ log(age)", with_cell("age", 0), r"'log\(age\)' is infinite.*\(3, 8\)"),
        ("y ~ age", with_cell("age", "n/a"), r"'age' must hold numbers.*'n/a'"),
        ("y ~ age", CLEAN.assign(age=0.1), "constant.*'age'"),
        ("y ~ 1", CLEAN.assign(y=0.1), "'y' is constant"),
        ("y ~ age + born", CLEAN.eval("born = 2020 - age"), "collinear.*'born'"),
        ("y ~ site", with_cell("site", "North "), "differ only in case"),
        ("y ~ Age", CLEAN, "Did you mean 'age'"),
        ("y ~ 1", CLEAN.query("z == 1"), "'control' arm"),
        ("y ~ 1", CLEAN[:0], "no units"),
        ("y ~ 1", pd.concat([CLEAN, CLEAN.y], axis=1), "2 columns named 'y'"),
        ("y ~ 1", "trial.csv", "read_table"),
    ],
)
def test_bad_tables(text, table, message):
    with pytest.raises(js.DataError, match=message):
        usual_model(text).fit(table)


def test_a_level_seen_only_without_an_outcome():
    table = CLEAN.assign(site=CLEAN.site.mask((CLEAN.d == 0) & (CLEAN.age > 55), "zoo"))
    with pytest.raises(js.DataError, match=r"where 'd' is 1.*site\[zoo\]"):
        js.PrincipalStrata(js.truncation("z", "d"), js.Gaussian("y ~ site")).fit(table)


def test_a_row_that_no_stratum_can_produce():
    table = js.datasets.vitamin_a()
    table.loc["odd"] = [0, 1, 1, 3]
    with pytest.raises(js.DataError, match=r"1 row \('odd'\).*one_sided"):
        count_model().fit(table, counts="n")


@pytest.mark.parametrize("count", [-1, 0.5, np.inf])
def test_bad_counts(count):
    with pytest.raises(js.DataError, match="whole numbers"):
        count_model().fit(js.datasets.vitamin_a().assign(n=[count, *[9] * 5]), counts="n")


@pytest.mark.parametrize(
    "text",
    ["age * site", "age:site", "site:C(d)", "C(z) * site + log(age)", "(age + y + site)**2"],
)
def test_a_design_spans_what_formulaic_would_build(text):
    parsed = formula.parse(f"~ {text}", response=False)
    columns, levels = formula.read_covariates(Table(CLEAN), parsed.terms)
    ones = np.ones(len(CLEAN))
    ours = np.transpose([ones * r.evaluate(columns, np) for r in parsed.regressors(levels)])
    theirs = formulaic.model_matrix(text, CLEAN).to_numpy(float)
    assert ours.shape == theirs.shape
    assert np.linalg.matrix_rank(np.c_[ours, theirs]) == np.linalg.matrix_rank(ours) == len(ours.T)


def test_random_small_tables_end_in_an_answer_a_status_or_a_data_error():
    generator, endings = np.random.default_rng(1), set()
    for seed in range(40):
        table = trial(int(generator.integers(2, 17)), seed)
        for method in ("ml", "auto"):
            try:
                fit = usual_model(method=method).fit(table, ess=100, max_draws=4000)
            except js.DataError:
                endings.add("error")
                continue
            endings.add(fit.converged)
            assert not fit.converged or np.isfinite(fit.summary()[["estimate", "se"]]).all(
                axis=None
            )
            assert str(fit).startswith("NOT CONVERGED") != fit.converged
    assert endings == {"error", True, False}
