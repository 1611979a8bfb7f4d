"""Awkward tables and specifications for a selection model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import jaxstrat as js
from latent_index import FORMS

FORM = FORMS["classical"]
TABLE = FORM.table(400, seed=1)
UNSEEN = TABLE["q"] == 0


def numbers(fit):
    return fit.summary()[["estimate", "se", "lower", "upper"]].to_numpy()


@pytest.mark.parametrize("method", ["ml", "two-step", "gibbs"])
def test_units_change_nothing(method):
    model = FORM.model(method=method)
    plain = model.fit(TABLE).summary()
    scaled = model.fit(
        TABLE.assign(y=1e6 * TABLE["y"], x=2000 + 5 * TABLE["x"], z=1e-6 * TABLE["z"])
    )
    for name, factor in {"outcome[x]": 2e5, "selection[z]": 1e6, "sigma": 1e6, "rho": 1}.items():
        expected = factor * plain.loc[name, ["estimate", "se"]]
        room = 0.2 if method == "gibbs" else 1e-6
        assert scaled.summary().loc[name, ["estimate", "se"]].tolist() == approx(
            expected.tolist(), abs=room * expected["se"]
        )


@pytest.mark.parametrize("method", ["ml", "two-step"])
@pytest.mark.parametrize("options", [{}, {"robust": True}, {"cluster": "firm"}])
def test_counts_stand_for_copies(method, options):
    table = TABLE.assign(n=1 + TABLE.index % 3, firm=TABLE.index % 50)[:200]
    model, copies = FORM.model(method=method, **options), table.loc[table.index.repeat(table["n"])]
    assert numbers(model.fit(table, counts="n")) == approx(numbers(model.fit(copies)), abs=1e-6)


def test_what_is_undefined_is_never_read():
    table = TABLE.assign(w=np.exp(TABLE["x"]), kind=np.array(["a", "b"])[TABLE["t"]])
    model = js.Heckman("y ~ log(w) + kind", "q ~ x + z")
    expected = numbers(model.fit(table))
    for junk in (np.nan, 0, np.inf):
        spoilt = table.assign(**{name: table[name].mask(UNSEEN, junk) for name in "yw"})
        assert numbers(model.fit(spoilt.assign(kind=table["kind"].mask(UNSEEN)))) == approx(
            expected
        )


def test_levels_are_named_and_never_guessed():
    form = FORMS["endogenous treatment"]
    table = form.table(400, seed=1)
    worded = table.assign(t=np.where(table["t"], "active", "placebo"))
    named = form.model(treatment=js.Bernoulli("t ~ x + z", event="active"))
    assert numbers(named.fit(worded)) == approx(numbers(form.model().fit(table)))
    with pytest.raises(js.DataError, match=r"'placebo'.*event=level"):
        form.model().fit(worded)


def test_one_column_may_give_the_selection_and_the_outcome():
    table = TABLE.assign(pay=np.exp(TABLE["y"]).fillna(0))
    fit = js.Heckman("log(pay) ~ x", "I(pay > 0) ~ x + z").fit(table)
    assert numbers(fit) == approx(numbers(FORM.model().fit(TABLE)))


def test_a_batch_gives_each_table_its_own_answer():
    tables = [FORM.table(rows, seed=rows) for rows in (60, 390, 400, 410, 420, 3000)]
    for table, fit in zip(tables, FORM.model().fit_many(tables), strict=True):
        assert numbers(fit) == approx(numbers(FORM.model().fit(table)), nan_ok=True)


@pytest.mark.parametrize(
    ("outcome", "changes", "message"),
    [
        ("y ~ x", {"y": TABLE["y"].mask(TABLE.index < 9)}, "'y' is missing"),
        ("y ~ x", {"z": TABLE["z"].mask(UNSEEN)}, "'z' is missing"),
        ("y ~ x", {"q": 1, "y": TABLE["z"]}, "'q' is constant"),
        ("y ~ x", {"q": 0}, "'q' is constant"),
        ("y ~ x", {"q": TABLE["q"] + 1}, "will not guess"),
        ("y ~ x", {"y": 2 * TABLE["x"]}, "give 'y' exactly"),
        ("y ~ x", {"y": TABLE["t"]}, "Bernoulli"),
        ("y ~ x", {"q": TABLE.index.isin(TABLE.index[~UNSEEN][:2])}, "too few units"),
        ("y ~ log(x)", {}, r"'log\(x\)' is infinite"),
        ("y ~ x + w", {"w": TABLE["x"].mask(UNSEEN, 0)}, "collinear.*where 'q' is 1: 'w'"),
        ("y ~ w", {"w": np.where(UNSEEN, "none", TABLE["t"].map({0: "a", 1: "b"}))}, "none"),
    ],
)
def test_bad_tables(outcome, changes, message):
    with pytest.raises(js.DataError, match=message):
        FORM.model(outcome=outcome).fit(TABLE.assign(**changes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selection": None}, "needs `selection`"),
        ({"outcome": "y ~ q"}, "'q' cannot be a covariate"),
        ({"outcome": js.Bernoulli("y ~ x")}, "gibbs"),
        ({"treatment": "t ~ x"}, "gibbs"),
        ({"selection": js.Bernoulli("q ~ x", link="logit")}, "probit"),
        ({"by": "q"}, "switching regression"),
        ({"by": "t", "outcome": "y ~ x + t"}, "leave 't' out"),
        ({"by": "t", "shared": ["outcomes"]}, "Did you mean 'outcome'"),
        ({"by": "t", "shared": ["rho"]}, "sigma"),
        ({"shared": ["sigma"]}, "needs `by`"),
        ({"method": "gibbs", "cluster": "firm"}, "two-step"),
        ({"method": "2step"}, "two-step"),
    ],
)
def test_bad_specifications(options, message):
    with pytest.raises(js.ModelError, match=message):
        FORM.model(**options)


@pytest.mark.parametrize("method", ["ml", "two-step", "gibbs"])
@pytest.mark.parametrize("complete", [False, True])
def test_separation_is_named(method, complete):
    w = TABLE["q"] + 0.4 * np.sin(TABLE.index) if complete else UNSEEN & (TABLE.index < 30)
    fit = FORM.model(selection="q ~ x + z + w", method=method).fit(TABLE.assign(w=w))
    first = " ".join(str(fit).split("\n\n")[0].split())
    assert "'w'" in first
    assert "'q' perfectly" in first
    if method != "gibbs":
        assert not fit.converged
        assert set(fit.summary()["status"]) == {"separation"}
        assert fit.summary()["se"].isna().all()


def test_an_outlier_is_not_separation():
    table = TABLE.copy()
    table.loc[table.index[~UNSEEN][0], "z"] = 99_999
    assert set(FORM.model().fit(table).summary()["status"]) == {"ok"}


def test_two_steps_that_cannot_be_trusted():
    model = js.Heckman("y ~ t", "q ~ t", method="two-step")
    assert "Mills ratio is collinear" in model.fit(TABLE).failure
    fits = replace(model, outcome="y ~ x", selection="q ~ x").fit_many(
        [FORM.table(100, seed) for seed in range(20)]
    )
    outside = [fit for fit in fits if abs(fit.summary().loc["rho", "estimate"]) > 1]
    assert 0 < len(outside) < 20
    for fit in fits:
        expected = "rho out of range" if fit in outside else "ok"
        assert set(fit.summary()["status"]) == {expected}
        assert fit.summary()["se"].isna().all() == (fit in outside)


@pytest.mark.parametrize("method", ["ml", "two-step"])
@pytest.mark.parametrize("form", ["classical", "switching"])
def test_tiny_tables_end_in_an_answer_a_status_or_an_error(form, method):
    model, statuses = FORMS[form].model(method=method), []
    for seed in range(150):
        try:
            fit = model.fit(FORMS[form].table(8 + seed % 9, seed).round(seed % 3))
        except js.DataError:
            continue
        statuses.append(fit.summary()["status"].iloc[-1])
        assert str(fit)
        assert statuses[-1] != "ok" or np.isfinite(numbers(fit)).all()
        assert not fit.converged or np.isfinite(fit.summary()["estimate"]).all()
    assert {"ok", "separation"} <= set(pd.unique(np.array(statuses)))
