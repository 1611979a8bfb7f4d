"""An estimator in a study answers as it would for the same table by itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import jaxstrat as js
from designs import mean, noncompliant, selected, strata, study
from jaxstrat.engine import flow, sizing
from jaxstrat.simulation.chunk import Workshop

NUMBERS = ["estimate", "se", "lower", "upper"]


def assert_as_fitted(found, model, replications, tolerance=1e-5):
    rows = found.estimates().astype({"estimand": str, "status": str})
    tables = [found.data(number) for number in replications]
    for number, fit in zip(replications, model.fit_many(tables), strict=True):
        own = rows[rows["replication"] == number].set_index("estimand")
        expected = fit.summary().loc[own.index]
        assert own["status"].tolist() == expected["status"].tolist()
        np.testing.assert_allclose(own[NUMBERS], expected[NUMBERS], atol=tolerance)


@pytest.mark.parametrize(
    "settings", [{}, {"method": "two-step", "cluster": "site"}], ids=["ml", "clustered two-step"]
)
def test_selection_models(settings):
    model = js.Heckman("y ~ x + t + C(group, 'middle')", "q ~ x + z + t + group", **settings)
    found = study(design=selected, grid={"n": 80}, estimators={"heckman": model}, replications=60)
    rows = found.estimates(estimands="rho")
    hard = rows[rows["status"] != "ok"]
    assert len(hard)
    assert hard["usable"].any()
    assert_as_fitted(found, model, [0, 1, *hard["replication"][:4]])


def test_slow_members_step_aside_and_keep_their_answers(monkeypatch):
    """Batches are as wide as on a GPU."""
    monkeypatch.setattr(sizing, "_CPU_WIDTH", 2**15)
    monkeypatch.setattr("jaxstrat_kernels.inference.modes._CHUNK", 3)
    monkeypatch.setenv("JAXSTRAT_CACHE", "off")
    parked, add = [], flow._Pool.add
    monkeypatch.setattr(flow._Pool, "add", lambda *a: parked.append(a[2].sum()) or add(*a))
    model = strata(method="ml", starts=7)
    found = study(design=noncompliant, grid={"n": 300}, estimators={"ml": model}, replications=150)
    assert sum(parked) > 50
    assert found.performance(estimands="effect[complier]")["usable"].item() == 150
    assert_as_fitted(found, model, range(0, 150, 30))


def test_posterior_intervals_cover():
    model = strata()
    found = study(design=noncompliant, grid={"n": 300}, estimators={"a": model}, replications=400)
    (row,) = found.performance(estimands="effect[complier]").itertuples()
    assert row.usable == 400
    assert row.coverage == approx(0.95, abs=3 * (0.95 * 0.05 / 400) ** 0.5)
    assert abs(row.se_error) < 3.5 * row.se_error_mcse
    assert_as_fitted(found, model, [3], tolerance=0.4 * row.model_se)


def test_a_table_that_fit_would_refuse_carries_the_cause():
    def design(key):
        rows, truth = selected(key, 200)
        x, q = rows.columns["x"], rows.columns["q"]
        spoilt = {"z": jnp.where(x[0] > 1, jnp.nan, rows.columns["z"]), "q": q & (x[0] > -1)}
        return rows.columns | spoilt, truth

    model = js.Heckman("y ~ x + t", "q ~ x + z", method="two-step")
    found = study(design=design, grid=None, estimators={"heckman": model}, replications=70)
    rows = found.estimates(estimands="outcome[t]")
    causes = rows[~rows["usable"]].groupby("status", observed=True)["replication"].first()
    assert sorted(causes.index) == [
        "refused: 'q' is constant, so its probit cannot be estimated",
        "refused: Column 'z' is missing in some rows",
    ]
    for cause, number in causes.items():
        with pytest.raises(js.DataError, match=cause[9:25]):
            model.fit(found.data(number))
    (row,) = found.performance(estimands="outcome[t]").itertuples()
    assert (row.attempted, row.usable) == (70, rows["estimate"].count())
    assert_as_fitted(found, model, rows["replication"][rows["usable"]][:3].tolist())


def test_functions_get_factors_and_their_own_random_numbers():
    def shifted(data, key, shift):
        return {"mean": data["y"].mean() + shift, "noise": jax.random.uniform(key)}

    def fussy(frame, rng, n):
        if frame["y"][0] > 1:
            raise ArithmeticError("too large\nand more")
        return pd.DataFrame({"estimate": [frame["y"].sum() / n, rng.random()]}, ["mean", "noise"])

    estimators = {
        "jax": shifted,
        "python": js.Method(fussy, python=True, where=lambda shift: shift == 0),
        "logarithm": lambda data: {"mean": jnp.log(data["y"][0])},
    }
    grid = {"n": 10, "mu": 0.0, "shift": [0, 0.1]}
    found = study(grid=grid, estimators=estimators, common="shift")
    means = found.estimates(estimands="mean").pivot(
        index="replication", columns=["estimator", "shift"], values="estimate"
    )
    assert (means["jax", 0.1] - means["jax", 0]).tolist() == approx([0.1] * 40, abs=1e-12)
    assert (means["python", 0] - means["jax", 0]).abs().max() < 1e-12
    assert means["python", 0].isna().tolist() == (means["logarithm", 0] > 0).tolist()
    rows = found.estimates()
    assert set(rows["status"]) == {"ok", "not finite", "error: ArithmeticError: too large"}
    noise = found.estimates(where={"shift": 0}, estimands="noise")["estimate"].dropna()
    assert noise.is_unique
    again = study(grid=grid, estimators=estimators, common="shift").estimates()
    pd.testing.assert_frame_equal(again, rows)


def test_odd_results_fail_only_their_own_replication():
    def erratic(frame):
        y = frame["y"][0]
        odd = [None, {"mean": "NA"}, {"mean": (y, -1.0)}, {"mean": y, "rare": 1.0}]
        return odd[int(10 * y) % 4] if y > 1 else {"mean": y}

    method = js.Method(erratic, python=True, targets={"rare": "mean"})
    found = study(estimators={"erratic": method}, replications=100)
    assert set(found.performance()["attempted"]) == {100}
    causes = {status.split(":")[0] for status in found.failures()["status"]}
    assert causes == {"not returned", "error", "invalid interval"}
    assert "erratic: invalid interval" in str(found)


def test_a_missing_library_is_no_result():
    with pytest.raises(ImportError):
        study(estimators={"m": js.Method(lambda frame: __import__("absent"), python=True)})


def test_counts_do_not_overflow_in_an_estimator():
    def design(key):
        return {"k": jax.random.randint(key, (4,), 50_000, 50_001)}, {"square": 2.5e9}

    def square(data):
        return {"square": (data["k"] ** 2).mean()}

    estimators = {"jax": square, "python": js.Method(square, python=True)}
    assert study(None, design, grid=None, estimators=estimators).performance()["mse"].max() == 0


def test_a_function_that_solves_equations_in_wide_batches_does_not_hang():
    def design(key):
        x = jax.random.normal(key, (40, 13))
        return {"x": x[:, 1:], "y": x[:, 0] + x[:, 1]}, {"slope": 1.0}

    def least_squares(data):
        return {"slope": jnp.linalg.solve(data["x"].T @ data["x"], data["x"].T @ data["y"])[0]}

    found = study(design=design, grid=None, estimators={"ols": least_squares}, replications=20_000)
    (row,) = found.performance().itertuples()
    assert row.mse == approx(1 / (40 - 12 - 1), abs=4 * row.mse_mcse)
    assert found.data(0).columns[1] == "x[1]"


def test_batches_shrink_when_memory_runs_out(monkeypatch):
    expected, estimate = study().estimates(), Workshop.estimate

    def cramped(workshop, members, *rest):
        if members.count > 16 and workshop.generator.shape.members > 4:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return estimate(workshop, members, *rest)

    monkeypatch.setattr(Workshop, "estimate", cramped)
    pd.testing.assert_frame_equal(study(estimators={"mean": mean}).estimates(), expected, atol=1e-6)
