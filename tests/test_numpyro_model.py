"""Users' own models, against closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions
from pytest import approx

import jaxstrat as js
from synthetic import assert_mean, trial


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_a_conjugate_regression(method):
    def regression(y, age, prior_sd=3.0):
        beta = numpyro.sample("beta", distributions.Normal(0, prior_sd).expand([2]))
        numpyro.deterministic("at_60", beta[0] + 60 * beta[1])
        numpyro.sample("y", distributions.Normal(beta[0] + beta[1] * age, 2), obs=y)

    table = trial()
    design = np.c_[np.ones(len(table)), table.age]
    covariance = np.linalg.inv(design.T @ design / 4 + np.eye(2) / 9)
    mean = covariance @ design.T @ table.y / 4
    fit = js.NumPyroModel(regression, method=method).fit(table, seed=1, ess=4000)
    assert_mean(fit, "beta[1]", mean[1])
    assert_mean(fit, "at_60", mean @ [1, 60])
    assert fit.parameters()["se"].to_numpy() == approx(np.sqrt(np.diag(covariance)), rel=0.06)


def test_far_modes_of_unlike_widths_and_a_constrained_site():
    def model():
        weights = distributions.Categorical(jnp.array([0.8, 0.2]))
        parts = distributions.Normal(jnp.array([-1.5, 1.5]), jnp.array([0.2, 0.02]))
        numpyro.sample("x", distributions.MixtureSameFamily(weights, parts))
        numpyro.sample("p", distributions.Dirichlet(jnp.array([1.0, 2.0, 5.0])))

    fit = js.NumPyroModel(model).fit(seed=1, ess=4000)
    assert_mean(fit, "x", -0.9)
    assert_mean(fit, "p[2]", 5 / 8)


def test_a_discrete_site_is_refused():
    with pytest.raises(js.ModelError, match="'k' is discrete"):
        js.NumPyroModel(lambda: numpyro.sample("k", distributions.Poisson(2.0))).fit()


def test_modes_far_from_zero_are_found_from_the_prior():
    def model():
        parts = distributions.Normal(jnp.array([20.0, 60.0]))
        weights = distributions.Categorical(jnp.array([0.3, 0.7]))
        numpyro.sample("x", distributions.MixtureSameFamily(weights, parts))

    assert_mean(js.NumPyroModel(model).fit(seed=1), "x", 48)


def test_a_regression_in_large_units_has_one_mode():
    def regression(y, age):
        a, b = numpyro.sample("beta", distributions.Normal(0, jnp.array([1e5, 1e4])))
        sd = numpyro.sample("sd", distributions.HalfNormal(1e5))
        numpyro.sample("y", distributions.Normal(a + b * age, sd), obs=y)

    fit = js.NumPyroModel(regression).fit(trial().eval("y = 3000 * y"))
    assert (fit.failure, fit.warnings) == (None, ())


def test_a_density_that_is_nowhere_finite_ends_at_once():
    def model():
        numpyro.factor("never", jnp.log(-jnp.exp(numpyro.sample("x", distributions.Normal()))))

    fit = js.NumPyroModel(model).fit()
    assert "not finite at any start" in fit.failure
    with pytest.warns(js.ConvergenceWarning):
        assert fit.draws("x").shape == (8, 32)
