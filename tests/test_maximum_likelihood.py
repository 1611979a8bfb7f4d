import numpy as np
import pandas as pd
import pytest
from pytest import approx

import jaxstrat as js
from synthetic import count_model, trial, usual_model


def test_the_saturated_model_gives_the_wald_estimate():
    effect = count_model("ml").fit(js.datasets.vitamin_a(), counts="n").summary()
    rows = js.datasets.vitamin_a()
    rows = rows.loc[rows.index.repeat(rows.n)]
    means = rows.groupby("assigned").mean().diff().loc[1]
    wald = means["survived"] / means["received"]
    residuals = (rows.survived - wald * rows.received).groupby(rows.assigned)
    se = np.sqrt(np.sum(residuals.var(ddof=0) / residuals.size())) / means["received"]
    assert effect.loc["effect[complier]", "estimate"] == approx(wald, rel=1e-6)
    assert effect.loc["effect[complier]", "se"] == approx(se, rel=1e-4)


def test_intervals_cover_at_their_nominal_rate():
    fits = usual_model(method="ml").fit_many([trial(seed=seed) for seed in range(300)])
    effects = pd.DataFrame([fit.summary().loc["effect[complier]"] for fit in fits])
    assert set(effects["status"]) == {"ok"}
    covered = np.mean((effects["lower"] < 1) & (effects["upper"] > 1))
    assert covered == approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / 300))


def test_ties_name_their_cells_and_nest_the_models():
    def fit(**sharing):
        outcome = js.Gaussian("y ~ age + site", **sharing)
        model = js.PrincipalStrata(
            js.noncompliance("z", "d"), outcome, method="ml", membership="~1"
        )
        return model.fit(trial())

    tied = fit(slopes={"age": [["never", "complier, 0"], ["always"]]}, scale=[["complier"]])
    names = tied.parameters().index
    assert [name for name in names if "age" in name] == [
        "outcome[never + complier, 0, age]",
        "outcome[complier, 1, age]",
        "outcome[always, age]",
    ]
    assert {"outcome[site[west]]", "sigma[complier]", "sigma[never, 1]"} <= set(names)
    assert fit(scale="shared").loglik < tied.loglik < fit(slopes="separate").loglik


def test_separate_slopes_in_a_group_of_one_stratum_are_least_squares():
    table = trial()
    outcome = js.Gaussian("y ~ age + site", slopes={"age": "separate", "site": "separate"})
    fit = js.PrincipalStrata(js.noncompliance("z", "d"), outcome, method="ml").fit(table)
    never = table.query("z == 1 and d == 0")
    design = np.c_[np.ones(len(never)), never.age, never.site == "south", never.site == "west"]
    expected = np.linalg.lstsq(design, never.y)[0]
    found = fit.parameters().filter(like="outcome[never, 1", axis=0)["estimate"]
    assert found.to_numpy() == approx(expected, rel=1e-4)


def test_without_covariates_the_membership_model_does_not_matter():
    table = trial()
    fits = [
        usual_model("y ~ 1", "ml", **settings).fit(table).summary()
        for settings in ({}, {"link": "logit"}, {"sequence": [["always", "never"], "complier"]})
    ]
    for other in fits[1:]:
        pd.testing.assert_frame_equal(other, fits[0], rtol=1e-4, atol=1e-6)


def assert_irregular(fit, status):
    assert not fit.converged
    assert set(fit.summary()["status"]) == {status}
    assert fit.summary()[["se", "lower", "upper"]].isna().all(axis=None)


@pytest.mark.parametrize("counts", [[74, 900, 34, 200, 0, 700], [10, 990, 60, 200, 12, 700]])
def test_a_probability_of_one_is_a_boundary(counts):
    fit = count_model("ml").fit(js.datasets.vitamin_a().assign(n=counts), counts="n")
    assert_irregular(fit, "boundary")


def test_separation_is_a_boundary():
    table = trial().eval("cured = age > 50")
    model = js.PrincipalStrata(
        js.noncompliance("z", "d"),
        js.Bernoulli("cured ~ age"),
        exclusion=["never", "always"],
        method="ml",
    )
    assert_irregular(model.fit(table), "boundary")


def test_a_flat_likelihood_is_not_identified():
    fit = count_model("ml", exclusion=[]).fit(js.datasets.vitamin_a(), counts="n")
    assert_irregular(fit, "not identified")


def test_a_scale_that_collapses_has_no_standard_errors():
    table = trial()
    table.loc[(table.z == 1) & (table.d == 0), "y"] = 1.0
    assert_irregular(usual_model("y ~ 1", "ml", exclusion=[]).fit(table), "collapsed scale")


def test_fixing_a_slope_is_moving_its_term_to_the_left():
    table, fixed = trial(), {"outcome[age]": 0.03, "sigma[never]": 1.2}
    whole = usual_model(method="ml", fixed=fixed, ordering=["always > never"]).fit(table)
    moved = usual_model("y ~ 1", "ml", membership="~ age", fixed={"sigma[never]": 1.2})
    rest = moved.fit(table.assign(y=table.y - 0.03 * table.age))
    assert whole.loglik == approx(rest.loglik, abs=1e-6)
    found, expected = (fit.parameters()[["estimate", "se"]] for fit in (whole, rest))
    assert found.loc[expected.index].to_numpy() == approx(expected.to_numpy(), rel=1e-3)
    assert found.loc[list(fixed)].to_numpy().tolist() == [[0.03, 0], [1.2, 0]]
