"""Predictions, robust errors, saving, and the command line."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import multivariate_normal, norm
from typer.testing import CliRunner

import jaxstrat as js
from jaxstrat.cli import app
from latent_index import FORMS, loglik_by_row


@pytest.mark.parametrize("method", ["ml", "two-step"])
@pytest.mark.parametrize("form", FORMS)
def test_predictions_match_what_they_predict(form, method):
    fit = FORMS[form].model(method=method).fit(FORMS[form].table(4000, seed=1))
    new = FORMS[form].table(100_000, seed=2)
    truth = np.array(FORMS[form].outcome)[new["t"]]
    targets = {
        "conditional": new["y"],
        "probability": new["q"],
        "unconditional": truth[:, 0] + truth[:, 1] * new["x"],
    }
    for kind, target in targets.items():
        predicted = fit.predict(new, kind)
        groups = (target - predicted["estimate"]).to_frame("miss").assign(se=predicted["se"])
        means = groups.groupby([new["t"] * (kind != "probability"), new["z"] > 0]).mean()
        assert (means["miss"].abs() < 3 * means["se"]).all(), kind


def test_standard_errors_of_predictions():
    form = FORMS["separate arms"]
    table = form.table(4000, seed=1)
    fit = form.model().fit(table)
    at_the_mean = fit.predict({"x": [table["x"].mean()]}, "effect").iloc[0]
    assert at_the_mean.tolist() == approx(fit.summary().loc["effect", :"upper"].tolist())
    at_zero = fit.predict({"x": [0], "t": [1]}).iloc[0]
    assert at_zero.tolist() == approx(fit.summary().loc["outcome[Intercept, 1]", :"upper"].tolist())
    seen, unseen, chance, everyone = (
        fit.predict(table[:5], kind)["estimate"]
        for kind in ("conditional", "unselected", "probability", "unconditional")
    )
    assert (chance * seen + (1 - chance) * unseen).tolist() == approx(everyone.tolist())


def test_predictions_for_a_binary_outcome():
    table = FORMS["endogenous treatment"].table(1000, seed=1).eval("y = y > 4.5")
    fit = js.Heckman(js.Bernoulli("y ~ x + t"), treatment="t ~ z", method="gibbs").fit(
        table, ess=400
    )
    names = ["outcome[Intercept]", "treatment[Intercept]", "rho"]
    draws = np.transpose([fit.draws(name).ravel() for name in names])
    untreated = [
        multivariate_normal(cov=[[1, -rho], [-rho, 1]]).cdf([mean, -index]) / norm.cdf(-index)
        for mean, index, rho in draws
    ]
    predicted = fit.predict({"x": [0], "z": [0], "t": [0]}, "conditional").iloc[0]
    assert predicted["estimate"] == approx(np.mean(untreated), abs=0.1 * predicted["se"])
    effect = fit.summary().loc["effect"]
    average = fit.predict(table, "effect")["estimate"].mean()
    assert average == approx(effect["estimate"], abs=0.1 * effect["se"])


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_the_sandwich_equals_one_from_numerical_scores(cluster):
    table = FORMS["switching"].table(500, seed=1)
    table = table.assign(y=table["y"] * (1 + 0.1 * table["x"]), firm=table.index % 37)
    plain = FORMS["switching"].model().fit(table)
    robust = FORMS["switching"].model(robust=True, cluster=cluster).fit(table)
    estimate = plain.parameters()["estimate"]
    scores = pd.DataFrame(
        [
            loglik_by_row(estimate + step, table) - loglik_by_row(estimate - step, table)
            for step in 1e-6 * np.eye(len(estimate))
        ]
    ).T / 2e-6  # fmt: skip
    totals = (scores.groupby(table["firm"]).sum() if cluster else scores).to_numpy()
    influence = totals @ plain.covariance().loc[estimate.index, estimate.index].to_numpy()
    expected = np.sqrt(np.sum(influence**2, 0) * len(totals) / (len(totals) - 1))
    assert robust.parameters()["se"].tolist() == approx(expected, rel=1e-5)
    assert robust.tests().loc["rho = 0", ["test", "df"]].tolist() == ["Wald", 2]


def test_the_robust_test_agrees_with_the_interval():
    form = FORMS["endogenous treatment"]
    fit = form.model(robust=True).fit(form.table(500, seed=1))
    rho, upper = np.arctanh(fit.summary().loc["rho", ["estimate", "upper"]].to_numpy(float))
    z = rho / (upper - rho) * norm.ppf(0.975)
    assert fit.tests().loc["rho = 0", "statistic"] == approx(z**2)


def test_clusters_are_counted_where_there_are_outcomes():
    form = FORMS["separate arms"]
    table, model = form.table(600, seed=1), form.model(method="two-step", cluster="c")
    lone = np.where(table["q"] & table["t"], -1, table.index)
    for clusters in (table["t"], lone):
        with pytest.raises(js.DataError, match="only one cluster"):
            model.fit(table.assign(c=clusters))
    two = model.fit(table.assign(c=np.where(table["q"], table.index % 2, table.index)))
    assert "Only 2 clusters" in str(two)
    assert two.tests()["p_value"].isna().all()


def test_predictions_for_a_named_treatment():
    form = FORMS["endogenous treatment"]
    table = form.table(500, seed=1)
    words = js.Bernoulli("t ~ x + z", event="yes")
    named = form.model(treatment=words).fit(table.assign(t=table["t"].map({0: "no", 1: "yes"})))
    for code, word in enumerate(["no", "yes"]):
        expected = form.model().fit(table).predict(table.assign(t=code), "conditional")
        assert named.predict(table.assign(t=word), "conditional").equals(expected)


def test_a_treatment_that_the_outcome_lacks_is_warned_of():
    form = FORMS["endogenous treatment"]
    fit = form.model(outcome="y ~ x", method="two-step").fit(form.table(500, seed=1))
    assert "assumes that it has no effect" in fit.warnings[0]


@pytest.mark.parametrize("method", ["ml", "two-step", "gibbs"])
def test_a_saved_fit_prints_plots_and_predicts(method, tmp_path):
    table = FORMS["separate arms"].table(600, seed=1)
    table = table.assign(
        t=table["t"] + 1, q=table["q"].map({0: "no", 1: "yes"}), site=list("abc") * 200
    )
    selection = js.Bernoulli("q ~ x + z", event="yes")
    fit = js.Heckman("y ~ site", selection, by=("t", np.int64(2)), method=method).fit(
        table, ess=200
    )
    fit.save(tmp_path / "fit")
    loaded, new = js.load(tmp_path / "fit"), table[table["site"] == "c"]
    assert str(loaded) == str(fit)
    assert loaded.covariance().equals(fit.covariance())
    assert loaded.predict(new, "conditional").equals(fit.predict(new, "conditional"))
    assert loaded.predict(new).equals(fit.predict(table).loc[new.index])
    assert loaded.plot().axes
    controls = table[table["t"] == 1]
    assert loaded.predict(controls).equals(fit.predict(table).loc[controls.index])
    with pytest.raises(js.DataError, match="level of 't' in the fit called '3'"):
        loaded.predict(new.assign(t=new["t"] + 1))
    with pytest.raises(js.DataError, match="level of 'site' in the fit called 'd'"):
        loaded.predict(new.assign(site="d"))


def test_the_command_line(tmp_path):
    form, spec, data = FORMS["one outcome equation"], tmp_path / "a.toml", tmp_path / "a.csv"
    table = form.table(600, seed=1)
    table.rename(columns=str.upper).to_csv(data, index=False)
    spec.write_text(
        """
        outcome = { family = "Gaussian", formula = "y ~ x + t" }
        selection = { formula = "q ~ x + z" }
        model = { by = "t", shared = ["outcome", "sigma"], method = "two-step" }
        """
    )
    result = CliRunner().invoke(app, ["fit", str(spec), str(data)])
    assert result.exit_code == 0
    assert result.stdout.strip() == str(form.model(method="two-step").fit(table))
