"""Each sampler against the joint distribution of parameters and data."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpyro.distributions import LogNormal, Normal
from scipy.stats import kstest, norm

import jaxstrat as js
from jaxstrat_kernels.strata.likelihood import loglik_and_gradient
from synthetic import SAMPLERS, lowered, trial


def simulate(model, vector, rows, generator):
    """Strata, arms and each equation's responses and terms, from standardised parameters."""
    size, paths = len(rows.weight), np.array(model.membership.paths)
    indices = np.array(model.node_coefficients(vector)) @ rows.membership_terms
    if model.membership.conjugate:
        shares = np.prod(norm.cdf(paths[..., None] * indices) ** np.abs(paths)[..., None], 1)
    else:
        shares = np.exp(paths @ indices)
    stratum = np.sum(shares.cumsum(0) / shares.sum(0) < generator.uniform(size=size), 0)
    arm, responses, designs = generator.integers(0, 2, size), [], []
    for k, (equation, own) in enumerate(zip(model.equations, rows.responses, strict=True)):
        coefficients, log_scales = vector[model.coefficient_spans[k]], vector[model.scale_spans[k]]
        moves = zip(equation.parents, own.directions, strict=True)
        designs.append(own.terms + sum(responses[parent].value * move for parent, move in moves))
        value, seen = np.zeros((2, size))
        for cell, (member, assigned) in enumerate(equation.cells):
            index = coefficients[list(equation.coefficient_index[cell])] @ designs[k]
            if equation.scales:
                y = generator.normal(index, np.exp(log_scales[equation.scale_index[cell]]))
            else:
                y = generator.normal(index) > 0
            here = (stratum == member) & (arm == assigned)
            for earlier in equation.after:
                here &= responses[earlier].value == 0
            value, seen = value + here * y, seen + here
        responses.append(own._replace(value=value, observed=seen))
    return stratum, arm, responses, designs


SWEPT = {
    "normal": js.PrincipalStrata(
        js.truncation("z", "d"), js.Gaussian("y ~ age", scale=[["always"]], slopes="separate")
    ),
    "probit": js.PrincipalStrata(
        js.noncompliance("z", "d"), js.Bernoulli("cured ~ age"), exclusion=["never"]
    ),
    "logit membership": js.PrincipalStrata(
        js.noncompliance("z", "d"), js.Gaussian("y ~ age"), link="logit"
    ),
    "two outcomes": js.PrincipalStrata(
        js.truncation("z", "d", monotone="increasing"),
        [js.Gaussian("y ~ age"), js.Categorical("level ~ y", levels=[0, 1, 2])],
    ),
}


@pytest.mark.parametrize("name", SWEPT)
@pytest.mark.usefixtures("float64")
def test_the_gibbs_sweep_alone_keeps_the_joint_distribution(name):
    """Geweke's (2004) test. In a fit, the Metropolis move could hide a wrong conditional."""
    rows, replications, generator = 16, 3000, np.random.default_rng(1)
    plan, template = lowered(SWEPT[name], trial(rows, seed=3).assign(level=np.arange(rows) % 3))
    model, prior, strata = plan.layout.model, template.prior, SWEPT[name].strata
    block = jax.tree.map(lambda leaf: leaf[0].astype(float), template.blocks.rows)
    group_of = np.array(
        [[(arm, *map(str, [member.seen_in(arm)])) for arm in (0, 1)] for member in strata.members]
    )
    numbers = {(str(arm), values): k for k, (arm, values) in enumerate(strata.groups)}
    vectors, blocks = [], []
    for _ in range(replications):
        variances = (
            0.1 * prior.residual_variance[0] / generator.exponential(size=model.equations[0].scales)
        )
        vectors.append(np.r_[generator.normal(prior.mean, prior.sd), 0.5 * np.log(variances)])
        stratum, arm, *outcomes = simulate(model, vectors[-1], block, generator)
        group = np.array([numbers[tuple(pair)] for pair in group_of[stratum, arm]])
        blocks.append(
            plan.slots.blocks(group, np.ones(rows), block.membership_terms, *outcomes, np.float32)
        )

    def statistics(vector, blocks):
        loglik = loglik_and_gradient(model, vector, template._replace(blocks=blocks))[0]
        return jnp.concatenate([vector, vector**2, vector * jnp.roll(vector, 1), loglik[None]])

    def change(key, vector, blocks):
        data = template._replace(blocks=blocks)
        end = jax.lax.fori_loop(0, 10, lambda k, x: plan.target.sweep(key[k], x, data)[0], vector)
        return statistics(end, blocks) - statistics(vector, blocks)

    keys = generator.integers(0, 2**32, (replications, 10, 2), np.uint32)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *blocks)
    changes = np.asarray(jax.jit(jax.vmap(change))(keys, np.array(vectors), stacked))
    moved = changes.std(0) > 0
    assert moved[: model.size].sum() == model.size - model.first_coefficient * ("logit" in name)
    scores = changes.mean(0)[moved] / changes.std(0)[moved] * np.sqrt(replications)
    assert np.abs(scores).max() < 4


def survival_trial(generator, rows=120):
    """A draw from the priors below, and a trial from it. Many have two modes that matter."""
    never, protected, slope = generator.normal([-0.8, 0, 0], 0.4)
    means, sigma = generator.normal(0, 2, 3), np.exp(generator.normal(0, 0.3))
    x, z = np.linspace(-1, 1, rows), np.arange(rows) % 2
    dies, needs = (index + generator.normal(size=rows) > 0 for index in (never, protected))
    alive = ~dies & (~needs | (z == 1))
    y = generator.normal(np.where(needs, means[2], means[z]) + slope * x, sigma)
    truth = {
        "share[protected]": norm.cdf(-never) * norm.cdf(protected),
        "effect[always]": means[1] - means[0],
        "mean[protected, 1]": means[2],
        "outcome[x]": slope,
        "sigma": sigma,
    }
    return pd.DataFrame({"z": z, "alive": alive, "y": y, "x": x}), truth


@pytest.mark.parametrize("method", SAMPLERS)
def test_simulation_based_calibration(method):
    """The truth's rank among the draws is uniform (Talts and others 2018), from `fit` onwards."""
    model = js.PrincipalStrata(
        js.truncation("z", "alive", monotone="increasing"),
        js.Gaussian("y ~ x", scale="shared"),
        membership="~ 1",
        priors={
            "membership[never, Intercept]": Normal(-0.8, 0.4),
            "membership[protected, Intercept]": Normal(0, 0.4),
            "outcome[*, Intercept]": Normal(0, 2),
            "outcome[x]": Normal(0, 0.4),
            "sigma": LogNormal(0, 0.3),
        },
        method=method,
    )
    generator = np.random.default_rng(SAMPLERS.index(method))
    tables, truths = zip(*(survival_trial(generator) for _ in range(200)), strict=True)
    fits = model.fit_many(tables, seed=1, ess=200)
    assert all(fit.converged for fit in fits)
    assert sum(fit.modes["weight"].max() < 0.9 for fit in fits) > 20
    for name in truths[0]:
        ranks = np.array(
            [np.mean(f.draws(name) < t[name]) for f, t in zip(fits, truths, strict=True)]
        )
        uniform = partial(kstest, cdf="uniform")
        assert uniform(ranks).pvalue > 0.001, name
        assert uniform(np.abs(2 * ranks - 1)).pvalue > 0.001, name  # sensitive to the width
