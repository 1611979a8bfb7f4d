"""Posteriors against exact answers."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpyro.distributions import Normal, Uniform
from pytest import approx
from scipy.special import betaln, comb, softmax
from scipy.stats import norm

import jaxstrat as js
from synthetic import SAMPLERS, assert_mean, count_model, everything, trial, usual_model

SMALL = js.datasets.vitamin_a().assign(n=[9, 11, 5, 3, 2, 10])


def exact_draws(size=400_000):
    """Default priors are uniform on probabilities, so SMALL's posterior is a mixture of betas.

    The mixture runs over the number of compliers among the dead and the living controls.
    """
    dead, alive = np.array(list(itertools.product(range(10), range(12)))).T
    shapes = {
        "complier": (13 + dead + alive, 29 - dead - alive),
        "never": (15 - alive, 15 - dead),
        "control": (1 + alive, 1 + dead),
    }
    weights = np.log(comb(9, dead) * comb(11, alive)) + sum(betaln(*s) for s in shapes.values())
    generator = np.random.default_rng(0)
    chosen = generator.choice(len(dead), size, p=softmax(weights))
    draws = {name: generator.beta(a[chosen], b[chosen]) for name, (a, b) in shapes.items()}
    treated = generator.beta(11, 3, size)
    return pd.DataFrame(draws).assign(
        treated=treated, effect=treated - draws["control"], dead=dead[chosen], alive=alive[chosen]
    )


@pytest.mark.parametrize("method", SAMPLERS)
def test_a_small_count_table_by_enumeration(method):
    fit = count_model(method).fit(SMALL, counts="n", seed=1, ess=10_000)
    exact = exact_draws()
    assert fit.converged
    assert everything(fit)["ess"].min() >= 10_000
    assert everything(fit)["r_hat"].max() <= 1.01
    assert_mean(fit, "share[complier]", exact["complier"].mean())
    assert_mean(fit, "mean[never, 0]", exact["never"].mean())
    assert_mean(fit, "effect[complier]", exact["effect"].mean())
    for end, level in (("lower", 0.025), ("median", 0.5), ("upper", 0.975)):
        below = np.mean(exact["effect"] < fit.summary().loc["effect[complier]", end])
        assert below == approx(level, abs=4 * np.sqrt(level * (1 - level) / 4000))
    compliers = [exact["dead"].mean() / 9, exact["alive"].mean() / 11, 0, 0, 1, 1]
    assert fit.membership()["complier"].tolist() == approx(compliers, abs=0.025)


def test_finite_sample_estimands_by_enumeration():
    fit = count_model(finite_sample=True).fit(SMALL, counts="n", seed=1, ess=10_000)
    exact, generator = exact_draws(), np.random.default_rng(1)
    controls = exact["dead"] + exact["alive"]
    treated = 10 + generator.binomial(controls, exact["treated"])
    untreated = exact["alive"] + generator.binomial(12, exact["control"])
    effect = (treated - untreated) / (12 + controls)
    assert_mean(fit, "sample_share[complier]", np.mean(12 + controls) / 40)
    assert_mean(fit, "sample_effect[complier]", effect.mean())
    assert fit.summary().loc["sample_effect[complier]", "se"] == approx(effect.std(), rel=0.04)
    assert not fit.draws("sample_effect[never]").any()


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_an_ordering_and_a_bounded_prior_truncate_the_posterior(method):
    limits = norm.ppf([0.3, 0.6])
    model = count_model(
        method,
        ordering=["never, 0 > complier, 0"],
        priors={"membership[never, Intercept]": Uniform(*limits)},
    )
    fit = model.fit(SMALL, counts="n", seed=1, ess=10_000)
    exact = exact_draws().query("never > control and 0.4 < complier < 0.7")
    weights = 1 / norm.pdf(norm.ppf(exact["complier"]))
    assert (fit.draws("mean[never, 0]") >= fit.draws("mean[complier, 0]")).all()
    assert_mean(fit, "effect[complier]", np.average(exact["effect"], weights=weights))
    assert_mean(fit, "share[complier]", np.average(exact["complier"], weights=weights))


def test_an_ordering_with_two_routes_between_its_ends():
    """Draws without the ordering, where they happen to obey it, are draws with it."""
    table = trial(300).assign(y=np.random.default_rng(1).normal(size=300)).eval("y = y + 0.3 * d")
    ordering = ["always > complier", "complier > never"]
    ordered, free = (
        usual_model("y ~ 1", ordering=o).fit(table, seed=1, ess=ess)
        for o, ess in ((ordering, 2000), ([], 40_000))
    )

    def obeys(fit):
        compliers = np.array([fit.draws(f"mean[complier, {arm}]") for arm in (0, 1)])
        low, high = fit.draws("mean[never, 0]"), fit.draws("mean[always, 0]")
        return ((low < compliers) & (compliers < high)).all(0)

    assert obeys(ordered).all()
    assert 0.02 < obeys(free).mean() < 0.5
    for name in ("mean[never, 0]", "mean[complier, 1]", "mean[always, 0]", "effect[complier]"):
        assert_mean(ordered, name, free.draws(name)[obeys(free)].mean(), errors=5)


def two_clusters():
    def cluster(size, centre):
        return centre + norm.ppf((np.arange(size) + 0.5) / size)

    control = np.r_[cluster(110, 0), np.full(140, np.nan)]
    treated = np.r_[cluster(110, -8), cluster(90, 8), np.full(50, np.nan)]
    y = np.r_[control, treated]
    return pd.DataFrame({"z": np.repeat([0, 1], 250), "alive": ~np.isnan(y), "y": y})


def survival_model(**settings):
    strata = js.truncation("z", "alive", monotone="increasing")
    return js.PrincipalStrata(strata, js.Gaussian("y ~ 1"), **settings)


@pytest.mark.parametrize("method", SAMPLERS)
def test_rival_modes_get_their_weights(method):
    """Either far cluster may be the always-survivors; only the shares' integral tells which."""
    a, b = np.meshgrid(*[np.linspace(-2, 2, 400)] * 2)
    never, protected = norm.cdf(a), norm.cdf(-a) * norm.cdf(b)
    always = 1 - never - protected
    common = norm.pdf(a, np.sqrt(2) * norm.ppf(1 / 3)) * norm.pdf(b) * never**50
    common *= (never + protected) ** 140 * always**110
    low, high = (np.sum(common * always**k * protected ** (200 - k)) for k in (110, 90))

    fit = survival_model(method=method).fit(two_clusters(), seed=1, ess=4000)
    expected = low / (low + high)
    error = np.sqrt(expected * (1 - expected) / 3000)
    assert np.mean(fit.draws("effect[always]") < 0) == approx(expected, abs=4 * error)
    assert fit.modes["weight"][0] == approx(expected, abs=4 * error)
    assert "2 modes that matter" in str(fit)


def test_maximum_likelihood_lists_rivals_and_obeys_an_ordering():
    free = survival_model(method="ml").fit(two_clusters())
    regular = free.modes.query("status == 'ok'")
    assert regular["effect[always]"][:2].tolist() == approx([-8, 8], abs=1e-6)
    assert "Another maximum" in str(free)
    ordered = survival_model(method="ml", ordering="always > protected").fit(two_clusters())
    assert ordered.summary().loc["effect[always]", "estimate"] == approx(8, abs=1e-6)
    assert ordered.loglik == approx(regular["loglik"].iloc[1], abs=1e-6)


def test_a_change_of_units_changes_nothing():
    table = trial()
    first = usual_model().fit(table, seed=1)
    second = usual_model().fit(
        table.assign(y=1e6 * table.y + 2e9, age=table.age / 2 + 2000), seed=1
    )
    assert_mean(second, "effect[complier]", 1e6 * first.draws("effect[complier]").mean(), 0.5)
    assert_mean(second, "outcome[age]", 2e6 * first.draws("outcome[age]").mean(), 0.5)
    assert_mean(second, "share[never]", first.draws("share[never]").mean(), 0.5)


def test_a_prior_is_in_the_users_units():
    """A well-identified slope's posterior is the product of two normals."""
    table = trial(2000)
    flat = usual_model(method="ml").fit(table).parameters().loc["outcome[age]"]
    prior = Normal(flat["estimate"] + 2 * flat["se"], flat["se"])
    fit = usual_model(priors={"outcome[age]": prior}).fit(table, seed=1, ess=4000)
    slope = fit.parameters().loc["outcome[age]"]
    assert slope["estimate"] == approx(flat["estimate"] + flat["se"], abs=0.1 * flat["se"])
    assert slope["se"] == approx(flat["se"] / np.sqrt(2), rel=0.06)


def test_tied_outcomes_do_not_collapse_a_scale():
    table = trial().eval("y = y.round()")
    fit = usual_model("y ~ 1").fit(table, seed=1)
    assert fit.converged
    assert fit.parameters().filter(like="sigma", axis=0)["lower"].min() > 0.5


def test_a_spent_budget_is_said_first_in_every_view():
    fit = usual_model().fit(trial(), seed=1, max_draws=300)
    assert not fit.converged
    assert str(fit).startswith("NOT CONVERGED")
    assert set(everything(fit)["status"]) == {"not converged"}
    assert fit.plot().get_suptitle().startswith("NOT CONVERGED")
    for view in (fit.to_xarray, fit.membership, lambda: fit.draws("effect[complier]")):
        with pytest.warns(js.ConvergenceWarning):
            view()


def test_a_fixed_value_is_the_limit_of_a_narrow_prior():
    fixed = usual_model(method="gibbs", fixed={"outcome[age]": 0.03}).fit(trial(), seed=1)
    narrow = usual_model(priors={"outcome[age]": Normal(0.03, 1e-5)}).fit(trial(), seed=1)
    assert fixed.converged
    assert np.all(fixed.draws("outcome[age]") == 0.03)
    for name in ("effect[complier]", "sigma[always]", "share[never]"):
        assert_mean(fixed, name, narrow.draws(name).mean(), errors=6)
