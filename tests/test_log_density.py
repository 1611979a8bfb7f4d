"""The kernels against a NumPyro model written from the manual."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from pytest import approx

import jaxstrat as js
import reference
from jaxstrat.data.table import Table
from jaxstrat.engine.estimator import Effort, checked_arrays
from synthetic import assert_mean, count_model, lowered, trial, usual_model

CASES = [
    # truncated, monotone, family, membership link, exclusion
    (False, True, "normal", "probit", ["never", "always"]),
    (False, True, "probit", "logit", ["never"]),
    (False, False, "logit", "probit", []),
    (True, True, "normal", "logit", []),
    (True, False, "normal", "probit", ["always"]),
    (True, False, "probit", "probit", []),
]


def both_models(table, truncated, monotone, family, link, exclusion, method="auto"):
    if truncated:
        strata = js.truncation("z", "d", monotone="increasing" if monotone else None)
    else:
        strata = js.noncompliance("z", "d", monotone=monotone)
    labels = reference.TRUNCATION if truncated else reference.NONCOMPLIANCE
    labels = {name: label for name, label in labels.items() if label != "10" or not monotone}
    normal = family == "normal"
    outcome = js.Gaussian("y ~ age") if normal else js.Bernoulli("cured ~ age", link=family)
    ours = js.PrincipalStrata(strata, outcome, link=link, exclusion=exclusion, method=method)
    return ours, lambda: reference.model(table, labels, truncated, family, link, exclusion)


def evaluate(model, parameters):
    density, sites = log_density(model, (), {}, parameters)
    return density, {name: site["value"] for name, site in sites.items()}


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.usefixtures("float64")
def test_density_gradient_and_estimands(case):
    table = trial(150)
    ours, theirs = both_models(table, *case)
    exported = ours.numpyro(table)
    names = lowered(ours, table)[0].layout.parameter_names
    steps = 1e-4 * np.eye(len(names))

    ours_at = jax.jit(
        jax.value_and_grad(lambda x: evaluate(exported, {"coordinates": x}), has_aux=True)
    )
    theirs_at = jax.jit(lambda values: evaluate(theirs, values))

    def independent(position):
        """The reference's density, carried to our coordinates by a numerical Jacobian."""
        reported = jax.device_get(ours_at(position)[0][1])
        density, sites = theirs_at({name: reported[name] for name in names})
        nearby = [jax.device_get(ours_at(position + step)[0][1]) for step in np.r_[steps, -steps]]
        ahead, behind = np.split(np.array([[near[k] for k in names] for near in nearby]), 2)
        return float(density) + np.linalg.slogdet((ahead - behind) / 2e-4)[1], sites

    # The widest points reach far into the tails, where a plain product of densities underflows.
    generator = np.random.default_rng(1)
    for spread in (0.1, 1, 3):
        position, direction = generator.normal(size=(2, len(names))) * [[spread], [1e-4]]
        (value, reported), gradient = jax.device_get(ours_at(position))
        expected, sites = independent(position)
        assert value == approx(expected, rel=1e-9, abs=1e-6)
        rise = independent(position + direction)[0] - independent(position - direction)[0]
        assert 2 * gradient @ direction == approx(rise, rel=1e-5)
        for name in (name for name in sites if name.startswith(("share", "mean"))):
            assert reported[name] == approx(float(sites[name]), rel=1e-6, abs=1e-12), name


@pytest.mark.usefixtures("float64")
def test_maximum_likelihood_against_the_reference():
    table = trial()
    ours, theirs = both_models(table, *CASES[0], method="ml")
    fit = ours.fit(table)
    names, estimate = fit.parameters().index, fit.parameters()["estimate"].to_numpy()

    def site(name):
        return jax.jit(lambda x: evaluate(theirs, dict(zip(names, x, strict=True)))[1][name])

    covariance = np.linalg.inv(-jax.jit(jax.hessian(site("total")))(estimate))
    se = np.sqrt(np.diag(covariance))
    assert fit.loglik == approx(float(site("total")(estimate)), abs=1e-7)
    assert np.abs(covariance @ jax.grad(site("total"))(estimate) / se).max() < 1e-5
    assert fit.parameters()["se"].to_numpy() == approx(se, rel=1e-4)
    slope = jax.grad(site("share[complier]"))(estimate)
    assert fit.summary().loc["share[complier]", "se"] == approx(
        np.sqrt(slope @ covariance @ slope), rel=1e-4
    )
    assert fit.membership().to_numpy() == approx(np.asarray(site("membership")(estimate)), abs=1e-9)


@pytest.mark.usefixtures("float64")
def test_float32_rows_leave_an_acceptance_ratio_accurate_at_a_million_rows():
    model = usual_model()
    sample = model.read(Table(trial(1_000_000)))
    changes = []
    for heavy in (False, True):
        plan = model.lower(replace(sample.schema, heavy=heavy), Effort())
        data = checked_arrays(plan, sample)
        density = jax.jit(plan.target.log_density)
        if not changes:  # Newton's method from a start, so that the steps are taken at a mode
            top = data.starts[0]
            for _ in range(60):
                top = top + 0.5 * data.frame**2 @ density(top, data)[1]
        steps = np.random.default_rng(0).normal(size=(10, len(top))) @ data.frame
        values = np.array([density(top + step, data)[0] for step in steps])
        changes.append(values - values.mean())
    assert np.abs(changes[0] - changes[1]).max() < 0.03


def test_the_exported_model_runs_in_numpyro():
    table = js.datasets.vitamin_a()
    mcmc = MCMC(
        NUTS(count_model().numpyro(table, counts="n")),
        num_warmup=300,
        num_samples=2000,
        progress_bar=False,
    )
    mcmc.run(jax.random.key(1))
    fit = count_model().fit(table, counts="n", seed=1)
    assert_mean(fit, "effect[complier]", mcmc.get_samples()["effect[complier]"].mean(), errors=6)
