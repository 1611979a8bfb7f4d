"""Tempering against exact distributions, and the rule by which `auto` turns to it."""

import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions
from pytest import approx
from scipy import stats

import jaxstrat as js
from jaxstrat.engine import compiler, driver, methods, sizing
from jaxstrat.engine.estimator import Effort
from jaxstrat_kernels.inference.diagnostics import diagnose
from synthetic import assert_mean, count_model, everything


def bowls(bend, upper):
    """Two modes that mirror each other, so the upper one's weight is exactly `upper`.

    If they are bent, a jump takes a point on one to a point far off the other.
    """
    x = numpyro.sample("x", distributions.Normal().expand([3]))
    y = numpyro.sample("y", distributions.Normal(0, 3).expand([3]))
    up, down = (distributions.Normal(1 + bend[0] * x**2, 0.1).log_prob(v).sum() for v in (y, -y))
    numpyro.factor("bowls", jnp.logaddexp(jnp.log(upper[0]) + up, jnp.log1p(-upper[0]) + down))


def assert_share(indicator, expected, ess):
    assert np.mean(indicator) == approx(expected, abs=4 * np.sqrt(expected * (1 - expected) / ess))


def test_auto_tempers_only_the_tables_of_a_batch_that_jumps_cannot_handle(monkeypatch):
    monkeypatch.setattr(sizing, "_CPU_WIDTH", 2**14)  # batches of two
    monkeypatch.setattr(driver, "cores", lambda: 1)
    settings = [(0.6, 0.3), (0.0, 0.8), (0.6, 0.3)]
    tables = [pd.DataFrame({"bend": [bend], "upper": [upper]}) for bend, upper in settings]
    fits = js.NumPyroModel(bowls).fit_many(tables, seed=1)
    for (bend, upper), fit in zip(settings, fits, strict=True):
        assert fit.converged
        assert ("tempering over" in str(fit)) == (bend > 0)
        ess = fit.summary().loc["y[0]", "ess"]
        assert_share(fit.draws("y[0]") > 0, upper, ess / 2)
        assert_share(fit.modes["weight"] @ (fit.modes["y[0]"] > 0), upper, ess / 2)
    assert (fits[0].draws("y[0]") == fits[2].draws("y[0]")).all()


def test_auto_finds_more_modes_than_the_search_can_list():
    def wells():
        x = numpyro.sample("x", distributions.Normal().expand([5]))
        parts = distributions.Normal(jnp.array([-1.0, 1.0]), 0.15)
        weights = distributions.Categorical(jnp.array([0.4, 0.6]))
        numpyro.factor("wells", distributions.MixtureSameFamily(weights, parts).log_prob(x).sum())

    fit = js.NumPyroModel(wells).fit(seed=1, ess=2000)
    assert fit.converged
    above = sum(fit.draws(f"x[{k}]") > 0 for k in range(5))
    for count in range(6):
        assert_share(above == count, stats.binom(5, 0.6).pmf(count), 1500)


def test_an_easy_model_compiles_no_tempering_and_agrees_with_it(monkeypatch):
    stages, compile_stage = [], compiler._compile_stage

    def spy(stage, *arguments):
        stages.append(stage.label)
        return compile_stage(stage, *arguments)

    monkeypatch.setattr(compiler, "_compile_stage", spy)
    monkeypatch.setattr(compiler, "_compiled", type(compiler._compiled)())
    table = js.datasets.vitamin_a()
    plain = count_model().fit(table, counts="n", seed=1, ess=20_000)
    assert stages == ["Finding modes", "Sampling"]
    tempered = count_model("tempered").fit(table, counts="n", seed=1, ess=4000)
    assert "method tempered" in str(tempered)
    assert not tempered.warnings
    for name, row in everything(plain).dropna().iterrows():
        assert_mean(tempered, name, row["estimate"], errors=4.5)
        assert everything(tempered).loc[name, "se"] == approx(row["se"], rel=0.08)


def test_every_rung_counts_against_the_budget():
    table = js.datasets.vitamin_a()
    fit = count_model("tempered").fit(table, counts="n", seed=1, max_draws=2048)
    assert str(fit).startswith("NOT CONVERGED: The budget of 2,048 draws")
    with pytest.warns(js.ConvergenceWarning):
        assert fit.draws("effect[complier]").size < 1024


def test_a_target_without_a_prior_cannot_be_tempered():
    with pytest.raises(js.ModelError, match="cannot be tempered"):
        methods.program(object(), "tempered", Effort(), rows=1, starts=1, storable=False)


@pytest.mark.usefixtures("float64")
def test_draws_beyond_float32_are_diagnosed():
    normal = np.random.default_rng(1).normal(size=(200, 8))
    apart = normal + np.arange(8)
    draws = [
        np.exp(30 * normal),
        np.exp(30 * apart),
        1e60 * apart,
        1e-60 * apart,
        0 * normal + 1e60,
    ]
    r_hat, ess = diagnose(jnp.array(draws), jnp.array(200))
    assert r_hat[0] < 1.01
    assert ess[0] == approx(1600, rel=0.2)
    assert (r_hat[1:4] > 1.5).all()
    assert np.isnan(r_hat[4])
