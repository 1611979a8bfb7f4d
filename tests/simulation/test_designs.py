"""Grids, random streams, and all that a design may return."""

import gc
import weakref
from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions
from pytest import approx
from scipy import stats

import jaxstrat as js
from designs import mean, median, normal, selected, study
from jaxstrat.engine import compiler, sizing
from jaxstrat.simulation import chunk
from jaxstrat.simulation.grid import Grid


def test_the_mean_of_normal_data_has_its_known_distribution():
    found = study(replications=20_000)
    rows = found.estimates(where={"mu": 0.5})
    assert stats.kstest((rows["estimate"] - 0.5) / rows["se"], stats.t(9).cdf).pvalue > 0.001
    for row in found.performance().itertuples():
        assert row.coverage == approx(1 - 2 * stats.t(9).sf(1.96), abs=4 * row.coverage_mcse)
        assert row.empirical_se == approx(10**-0.5, abs=4 * row.empirical_se_mcse)


def test_grids_are_full_or_partial_and_a_column_has_one_type():
    full = Grid.of({"n": np.array([5, 6]), "rho": [0, -0.5], "kind": "a", "on": [True]})
    assert full.factors == {"n": "int", "rho": "float", "kind": "str", "on": "bool"}
    assert [type(x) for x in full.cells[0]] == [int, float, str, bool]
    assert len(full.cells) == 4
    parts = Grid.of([{"n": [5, 6], "rho": 0}, {"rho": [0, 0.5], "n": 5}])
    assert parts.cells == [(5, 0.0), (6, 0.0), (5, 0.5)]
    assert Grid.of(pd.DataFrame({"n": [5, 6, 5], "rho": [0, 0, 0.5]})) == parts


def test_cells_are_found_by_the_values_that_users_type():
    grid = Grid.of({"mu": np.arange(-0.3, 0.5, 0.1)})
    assert len(grid.select({"mu": [0, 0.1, 0.3]})) == 3
    with pytest.raises(js.ModelError, match=r"no cell with mu = 0\.25"):
        grid.select({"mu": [0.1, 0.25]})


def test_a_replication_depends_on_nothing_but_its_seed_cell_and_number(monkeypatch):
    alone = study(grid={"mu": 0.5, "n": 10}, replications=7).estimates()
    monkeypatch.setattr(sizing, "_CPU_SINGLE_PASS_WIDTH", 64)
    wide = study(grid={"n": [3, 10], "mu": [1, 0.5]}, estimators={"other": median, "mean": mean})
    among = wide.estimates(where={"n": 10, "mu": 0.5}, estimators="mean")
    assert among["estimate"][:7].tolist() == approx(alone["estimate"].tolist(), abs=1e-6)
    assert wide.estimates(estimators="mean")["se"].nunique() == 160
    for seed in (1, 2**32):
        assert not set(study(seed=seed).estimates()["se"]) & set(among["se"])


def test_a_design_draws_the_same_numbers_whatever_the_precision_outside():
    with jax.enable_x64(True):
        wide = study().estimates()
    pd.testing.assert_frame_equal(wide, study().estimates())


def test_common_random_numbers_and_fixed_draws():
    def design(key, fixed_key, n, mu):
        x = jax.random.normal(fixed_key, (n,))
        return normal(key, n, mu)[0] | {"x": x}, {"mean": mu}

    shared, apart = study(design=design, common=["mu"]), study(design=design)
    first, second, shifted = (shared.data(k, {"mu": mu}) for k, mu in [(0, 0), (1, 0), (0, 0.5)])
    assert first["x"].equals(second["x"])
    assert first["x"].equals(shifted["x"])
    assert np.abs(first["y"] - second["y"]).min() > 0
    assert (shifted["y"] - first["y"]).tolist() == approx([0.5] * 10, abs=1e-6)
    assert not apart.data(0, {"mu": 0})["x"].equals(apart.data(0, {"mu": 0.5})["x"])


def test_cells_of_one_shape_are_traced_once():
    traces = []

    def design(key, n, mu):
        traces.append(n)
        return normal(key, n, mu)

    study(design=design, grid={"n": [5, 6], "mu": np.linspace(0, 1, 50)})
    assert sorted(traces) == [5, 6]


def two_tables(key, capacity):
    candidates, chosen, target = jax.random.normal(key, (3, 100))
    trial = js.Rows({"y": candidates}, present=chosen > 0, capacity=capacity)
    return {"trial": trial, "target": {"y": target}}, {"size": jnp.sum(chosen > 0)}


def test_several_tables_a_varying_truth_and_overflow():
    def size(trial, target):
        return {"count": trial["present"].sum(), "gap": trial["y"].sum() - target["y"].sum()}

    def in_python(trial, target):
        return {"count": len(trial), "gap": trial["y"].sum() - target["y"].sum()}

    options = {"tables": ["trial", "target"], "targets": {"count": "size"}}
    estimators = {
        "jax": js.Method(size, **options),
        "python": js.Method(in_python, python=True, **options),
    }
    found = study(design=two_tables, grid={"capacity": 53}, estimators=estimators, replications=99)
    rows = found.estimates(estimands="count")
    assert ((rows["status"] == "overflow") == (rows["truth"] > 53)).all()
    assert 0.1 < 1 - rows["usable"].mean() < 0.4
    assert (rows["estimate"] == rows["truth"])[rows["usable"]].all()
    both = [found.estimates(estimators=name)["estimate"] for name in estimators]
    np.testing.assert_allclose(*both, atol=1e-10)
    first = rows[rows["usable"]].iloc[0]
    assert len(found.data(first["replication"])["trial"]) == first["truth"]

    with pytest.raises(js.ModelError, match="must read 'present'"):
        study(
            design=two_tables,
            grid={"capacity": 53},
            estimators={"m": js.Method(mean, tables="trial")},
        )
    with pytest.raises(js.ModelError, match="Say which to read"):
        study(design=two_tables, grid={"capacity": 53})


def test_a_numpyro_model_is_calibrated_as_its_own_design_and_estimator(tmp_path):
    def model(n=3, sd=1.0, y=None, prior_sd=1.0):
        mu = numpyro.sample("mu", distributions.Normal(0, prior_sd))
        numpyro.sample("y", distributions.Normal(mu, sd).expand([n]), obs=y)

    def run(estimator):
        estimators = {"nuts": js.Method(js.NumPyroModel(estimator, method="nuts"), ess=400)}
        design = js.NumPyroDesign(model, columns=["y"])
        return study(
            tmp_path, design, grid={"n": 32, "sd": 2.0}, estimators=estimators, replications=200
        )

    found = run(model)
    rows = found.estimates()
    assert stats.kstest((rows["truth"] - rows["estimate"]) / rows["se"], "norm").pvalue > 0.001
    assert rows["se"].mean() == approx(1 / 3, rel=0.02)
    assert rows["estimate"][5] == approx(found.data(5)["y"].sum() / 36, abs=0.07)
    with pytest.raises(js.ModelError, match="log density has changed"):
        run(lambda n, sd, y: model(n, sd, y, prior_sd=1.1))


def branching(key, n, mu):
    return normal(key, n, 1.0 if mu > 0 else 0.0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"n": [10.0], "mu": 0}}, "as integers"),
        ({"design": branching}, "grid's floats"),
        ({"grid": {"n": 10}}, "needs 'mu'"),
        ({"grid": {"n": 10, "mu": 0, "sd": 1}}, "takes the factor 'sd'"),
        ({"grid": {"n": 10, "mu": [0, "a"]}}, "all numbers"),
        ({"grid": {"n": 10, "mu": []}}, "no values"),
        ({"grid": {"n": range(1000), "mu": range(1000)}}, "1,000,000 cells"),
        ({"grid": {"n": 10, "mu": 0, "bias": 1}}, "Rename"),
        ({"grid": [{"n": 10, "mu": 0}, {"n": 5}]}, "Every part"),
        ({"design": lambda key, n, mu: ({"y": jnp.zeros((2**20, 2**20))}, {})}, "4,398.0 GB"),
        ({"design": lambda key, n, mu: {"y": jnp.zeros(n)}}, "its truth"),
        ({"design": lambda key, n, mu: ({"y": jnp.zeros(n), "x": 1.0}, {})}, "one length"),
        ({"design": lambda key, n, mu: ({"y": jnp.zeros(n)}, {"maen": 0})}, "targets="),
        (
            {"estimators": {"m": lambda data: {"mean": np.mean(list(map(float, data["y"])))}}},
            "python",
        ),
        ({"estimators": {"m": lambda data: data["y"].mean()}}, "must return a dict"),
        ({"estimators": {"m": js.Method(mean, where={"n": 11})}}, "no cell"),
        ({"estimators": {"m": js.Method(mean, targets={"mean": "men"})}}, "Did you mean 'mean'"),
        ({"estimators": {"m": js.Method(lambda df: df.z, python=True)}}, "AttributeError"),
        ({"estimators": {"m": js.Heckman("y ~ x", "q ~ x")}}, "'m' at n=10.*no column 'q'"),
        ({"estimators": {"m": js.Method(mean, python=True, record="maen")}}, "return 'maen'"),
        ({"estimators": {"m": lambda data: {"mean": data["Y"][0]}}}, "Did you mean 'y'"),
        ({"design": lambda key, n, mu: ({"y": np.arange(n)}, {"mean": 0})}, "draws nothing"),
        ({"common": ["sd"]}, "no factor"),
        ({"shard": "0/2"}, "from 1 to n"),
        ({"replications": 0}, "replications"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises((js.ModelError, js.DataError), match=message):
        study(tmp_path / "out", **changes)
    assert not (tmp_path / "out").exists()


def test_compiled_code_does_not_pile_up_over_many_shapes(monkeypatch):
    """A process that keeps too much runs out of memory maps, and aborts."""
    monkeypatch.setattr(chunk, "_SHAPES_KEPT", 2)
    monkeypatch.setattr(compiler, "_REMEMBERED", 3)
    monkeypatch.setattr(compiler, "_compiled", OrderedDict())
    made, init = [], compiler.Function.__init__
    monkeypatch.setattr(
        compiler.Function, "__init__", lambda *a: made.append(weakref.ref(a[0])) or init(*a)
    )
    model = js.Heckman("y ~ t", "q ~ z", method="two-step")
    found = study(None, selected, grid={"n": [50, 51, 52]}, estimators={"h": model})
    gc.collect()
    assert found.complete
    assert sum(reference() is not None for reference in made) <= 3 < len(made)
