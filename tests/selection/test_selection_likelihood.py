"""The kernels' densities against SciPy's."""

from functools import partial

import jax
import numpy as np
import pytest
from pytest import approx
from scipy.stats import multivariate_normal, norm

import jaxstrat as js
from jaxstrat_kernels.selection import estimands, joint, likelihood
from latent_index import FORMS, SYSTEM, firms, loglik_by_row
from synthetic import lowered

pytestmark = pytest.mark.usefixtures("float64")


def named(plan, data, vector):
    values = np.asarray(estimands.report(plan.layout.model, vector, data))
    return dict(zip(plan.layout.names.reported, values, strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_the_value_and_two_derivatives(form):
    table = FORMS[form].table(150, seed=1)
    plan, data = lowered(FORMS[form].model(), table)
    model = plan.layout.model
    evaluate = jax.jit(partial(likelihood.derivatives, model, data=data))
    near = data.start + 0.3 * np.random.default_rng(1).normal(size=model.size)
    far = np.where(np.arange(model.size) < model.first_dependence, 4 * near, -4.5)
    for vector in (near, far):
        local, by_row = evaluate(vector), loglik_by_row(named(plan, data, vector), table)
        assert local.value + data.units.loglik_shift == approx(by_row.sum(), rel=1e-10)
        ahead, behind = (jax.vmap(evaluate)(vector + h * np.eye(model.size)) for h in (1e-6, -1e-6))
        close = partial(approx, rel=1e-5, abs=1e-7 * abs(float(local.value)))
        assert np.asarray(local.gradient) == close(np.asarray(ahead.value - behind.value) / 2e-6)
        assert np.asarray(local.information) == close(
            np.asarray(behind.gradient - ahead.gradient) / 2e-6
        )
    assert by_row.min() < -(37**2) / 2  # where a plain normal tail underflows

    value, gradient = joint.loglik_and_gradient(model, 2, near, data)
    assert np.r_[value, gradient] == approx(np.r_[evaluate(near)[:2]], rel=1e-9)


@pytest.mark.parametrize("binary", [False, True])
def test_the_latents_average_to_a_systems_likelihood(binary):
    table, _ = firms(40, seed=2)
    if binary:
        table["y"] = (table["y"] > 0.5).where(table["y"].notna())
    outcome = js.Bernoulli(SYSTEM["outcome"]) if binary else SYSTEM["outcome"]
    plan, data = lowered(js.Heckman(**SYSTEM | {"outcome": outcome}), table)
    model, generator = plan.layout.model, np.random.default_rng(2)
    vector = data.start + 0.4 * generator.normal(size=model.size)
    values, names = named(plan, data, vector), ["y", "t", "alive", "answered"]

    correlations = np.eye(4)
    for j, k in model.pairs:
        correlations[j, k] = correlations[k, j] = values[f"rho[{names[j]}, {names[k]}]"]
    terms = table.assign(Intercept=1)
    means = np.transpose(
        [
            sum(values.get(f"{stem}{term}]", 0) * terms[term] for term in ["Intercept", *"xtzuv"])
            for stem in ("outcome[", "treatment[", "selection[alive, ", "selection[answered, ")
        ]
    )
    expected = []
    for responses, mean in zip(table[names].to_numpy(float), means, strict=True):
        defined, centre, covariance, density = ~np.isnan(responses), mean, correlations, 1
        if defined[0] and not binary:
            residual, defined[0] = (responses[0] - mean[0]) / values["sigma"], False
            centre, density = (
                mean + correlations[0] * residual,
                norm.pdf(residual) / values["sigma"],
            )
            covariance = correlations - np.outer(correlations[0], correlations[0])
        side = 2 * responses[defined] - 1
        signed = covariance[np.ix_(defined, defined)] * np.outer(side, side)
        orthant = multivariate_normal(cov=signed, seed=1).cdf(side * centre[defined])
        expected.append(density * orthant)

    rows = jax.tree.map(lambda leaf: leaf[0].astype(float), data.blocks.rows)
    latents = generator.uniform(size=(len(data.latents), 20_000, 1, 1))
    uniforms = [*joint.lattice(latents, 2), rows.weight]
    unfolded = joint.unfold(model, model.split(vector), rows, joint.from_uniforms(uniforms))
    pairs = (np.exp(unfolded.log_weight) / data.units.response_scale**rows.observed).mean(1)[:, :40]
    errors = pairs.std(0) / np.sqrt(len(pairs))
    assert np.all(np.abs(pairs.mean(0) - expected) < 4 * errors + 3e-5)
