"""Families, categories and rankings through `fit`, against answers that need no mixture."""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import jaxstrat as js
from jaxstrat.data.outcomes import Continuous
from jaxstrat_kernels.families.family import Family
from synthetic import assert_mean

# Everyone shows their stratum, so that each cell is an ordinary sample.
PLAIN = js.noncompliance("z", "d").drop("complier")


@dataclass(frozen=True)
class LogisticKernel(Family):
    def log_density(self, response, index, scale):
        distance = (response - index) / scale
        return -jnp.logaddexp(0, distance) - jnp.logaddexp(0, -distance) - jnp.log(scale)

    def mean(self, index, scale):
        return index

    def draw(self, key, index, scale):
        return index + scale * jax.random.logistic(key, index.shape, index.dtype)


class Logistic(Continuous):
    """A family that jaxstrat lacks, written as the architecture guide says."""

    family, description = LogisticKernel(), "logistic"


def truncated(m, s):
    return stats.truncnorm((1 - m) / s, (4 - m) / s, m, s)


FAMILIES = {
    "t": (js.StudentT, {"df": 3}, lambda m, s: stats.t(3, m, s)),
    "log-normal": (js.LogNormal, {}, lambda m, s: stats.lognorm(s, scale=np.exp(m))),
    "truncated": (js.TruncatedNormal, {"lower": 1, "upper": 4}, truncated),
    "counts": (js.NegativeBinomial, {}, lambda m, s: stats.nbinom(1 / s, 1 / (1 + s * np.exp(m)))),
    "a user's own": (Logistic, {}, stats.logistic),
}


def design(rows=600):
    number = np.arange(rows)
    return pd.DataFrame({"z": number % 2, "d": number // 2 % 2, "x": np.cos(number)})


@pytest.mark.parametrize("name", FAMILIES)
def test_maximum_likelihood_against_scipy(name):
    (family, options, law), table = FAMILIES[name], design()
    table["y"] = law(2 + 0.3 * table.z * table.d + 0.2 * table.x, 0.6).rvs(random_state=1)
    options = options | {"dispersion" if name == "counts" else "scale": "shared"}
    model = js.PrincipalStrata(PLAIN, family("y ~ x", **options), membership="~ 1", method="ml")
    fit = model.fit(table)

    def fitted(vector, cell):
        return law(vector[cell] + vector[4] * table.x.to_numpy(), np.exp(vector[5]))

    def loss(vector):
        own = fitted(vector, (2 * table.d + table.z).to_numpy())
        return -np.sum(own.logpmf(table.y) if name == "counts" else own.logpdf(table.y))

    best = optimize.minimize(loss, [2, 2, 2, 2, 0, 0])
    assert fit.converged
    assert fit.loglik == approx(600 * np.log(0.5) - best.fun, abs=1e-5)
    assert fit.parameters()["estimate"].to_numpy()[1:] == approx(
        [*best.x[:5], np.exp(best.x[5])], abs=1e-4
    )
    effect = np.mean(fitted(best.x, 3).mean() - fitted(best.x, 2).mean())
    assert fit.summary().loc["effect[always]", "estimate"] == approx(effect, abs=1e-3)


@pytest.mark.parametrize("method", ["gibbs", "nuts"])
def test_samplers_take_families_that_are_not_conjugate(method):
    """The posterior of each cell's mean count is a one-dimensional integral."""
    table = design(60).assign(
        k=stats.poisson(3).rvs(60, random_state=1), y=np.exp(np.sin(range(60)))
    )
    outcomes = [js.Poisson("k ~ 1"), js.LogNormal("y ~ k")]
    fit = js.PrincipalStrata(PLAIN, outcomes, method=method).fit(table, seed=1)
    logs, counts = np.linspace(-2, 4, 2000), table.query("z == 1 and d == 1")["k"].to_numpy()
    density = stats.norm.pdf(logs, np.log(table.k.mean()))
    density *= stats.poisson.pmf(counts[:, None], np.exp(logs)).prod(0)
    assert_mean(fit, "mean[k, always, 1]", np.average(np.exp(logs), weights=density))


ORDERS = dict(enumerate(itertools.permutations(["lung", "skin", "$x$"]), 1))


@pytest.fixture(scope="module")
def ranked():
    table = design(1200)
    table["rank"] = np.random.default_rng(1).integers(1, 7, 1200).clip(1, 6.0)
    table.loc[(table.z == 1) & (table.index % 5 == 0), "rank"] = 1
    table.loc[table.index % 7 == 0, "rank"] = np.nan
    scores = {"even": [2, 4, 6], "square": {str(k): k**2 for k in ORDERS}}
    outcome = js.Ranking("rank ~ 1", orders=ORDERS, scores=scores, missing="at random")
    return table, js.PrincipalStrata(PLAIN, outcome, whole_sample=True, method="ml").fit(table)


def test_a_saturated_ranking_gives_the_sample_s_own_shares(ranked):
    table, fit = ranked
    seen = table.dropna().query("d == 1 and z == 1")["rank"]
    lung, skin = (
        seen.map({k: order.index(x) for k, order in ORDERS.items()}) for x in ("lung", "skin")
    )
    scores = {
        "2": seen == 2,
        "6": seen == 6,
        "even": seen % 2 == 0,
        "square": seen**2,
        "lung first": lung == 0,
        "skin in top 2": skin < 2,
        "lung before skin": lung < skin,
        "SUCRA skin": (3 - (skin + 1)) / 2,
    }
    for name, values in scores.items():
        row = fit.summary().loc[f"mean[rank: {name}, always, 1]"]
        assert row["estimate"] == approx(values.mean(), rel=1e-6), name
        assert row["se"] == approx(values.astype(float).sem(ddof=0), rel=1e-3), name


def test_a_saved_ranking_can_be_plotted(ranked, tmp_path):
    ranked[1].save(tmp_path / "ranks.fit")
    fit = js.load(tmp_path / "ranks.fit")
    estimate = fit.summary()["estimate"]
    control, _ = fit.plot("rankogram").axes
    curve = [estimate[f"mean[rank: lung {top}, all, 0]"] for top in ("first", "in top 2")]
    assert list(control.lines[0].get_ydata()) == approx([*curve, 1])
    sucra = estimate["mean[rank: SUCRA lung, all, 0]"]
    assert control.get_legend().get_texts()[0].get_text() == f"lung, SUCRA {sucra:.2f}"
    figure = fit.plot("preferences", ["never", "always"])
    figure.canvas.draw()
    assert [len(axes.get_yticks()) for axes in figure.axes] == [6, 6]


def test_a_level_that_is_not_listed_is_named():
    model = js.PrincipalStrata(PLAIN, js.Categorical("y ~ 1", levels=["low", "high"]))
    with pytest.raises(js.DataError, match=r"'mid' in 1 row \(3\)"):
        model.fit(design(8).assign(y=["low", "high", "low", "mid"] + ["high"] * 4))


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        (js.StudentT, {"df": 1}, "above 1"),
        (js.TruncatedNormal, {}, "needs a limit"),
        (js.TruncatedLogNormal, {"lower": 0}, "needs a limit"),
        (js.TruncatedNormal, {"lower": 3, "upper": 2}, "below `upper`"),
        (js.Poisson, {"step": -1}, "positive"),
        (js.Poisson, {"origin": "6"}, "must be a number"),
        (js.Gaussian, {"missing": True}, "at random"),
        (js.Categorical, {}, "List from 2"),
        (js.Categorical, {"levels": [1, 2], "scores": {"a": [3]}}, "no level"),
        (js.Categorical, {"levels": [1, 2, 3], "scores": {"a": {1: 0, 2: 5}}}, "every level"),
        (js.Ranking, {"orders": {1: ["a", "b"], 2: ["a", "a"]}}, "each of 'a', 'b' once"),
    ],
)
def test_mistakes_are_named(family, options, message):
    with pytest.raises(js.ModelError, match=message):
        family("y ~ x", **options)


def test_models_without_a_mean_or_with_a_moved_zero_are_refused():
    for heavy in (js.StudentT, js.NegativeBinomial):
        with pytest.raises(js.ModelError, match="may have no mean"):
            js.PrincipalStrata(PLAIN, [heavy("k ~ 1"), js.TruncatedLogNormal("y ~ k", lower=1)])
    with pytest.raises(js.ModelError, match="use LogNormal"):
        js.Gaussian("log(y) ~ 1", zero_unless="d")


def test_exclusion_holds_for_a_stratum_of_zeros_but_not_for_one_that_leaves_zero():
    strata, outcome = js.noncompliance("z", "d"), js.LogNormal("y ~ 1", zero_unless="d")
    model = js.PrincipalStrata(strata, outcome, exclusion=["never", "always"])
    assert model.layout(()).model.equations[0].excluded == (2,)
    with pytest.raises(js.ModelError, match="'complier' lacks"):
        js.PrincipalStrata(strata.union("U", ["complier", "always"]), outcome, exclusion=["U"])


def test_overdispersed_counts_get_a_warning():
    table = design().assign(y=stats.nbinom(2, 0.3).rvs(600, random_state=1))
    model = js.PrincipalStrata(PLAIN, js.Poisson("y ~ 1"), method="ml")
    assert "Use NegativeBinomial" in model.fit(table).warnings[0]
    assert not model.fit(table.assign(y=stats.poisson(4).rvs(600, random_state=1))).warnings


def test_a_study_reads_levels_blanks_and_dependent_outcomes_as_fit_does():
    def survey(key, n):
        d, answer, noise, gap = jax.random.uniform(key, (4, n))
        visits = jnp.floor(4 * noise)
        columns = {
            "z": jnp.arange(n) % 2,
            "d": d < 0.5,
            "visits": jnp.where(gap < 0.1, jnp.nan, visits),
            "answer": jnp.where(gap < 0.2, jnp.nan, jnp.floor(2.4 * answer + 0.2 * visits)),
        }
        return js.Rows(columns, levels={"answer": ["no", "maybe", "yes"]}), {}

    blanks = {"missing": "at random"}
    answer = js.Categorical("answer ~ visits", levels=["yes", "no", "maybe"], **blanks)
    model = js.PrincipalStrata(PLAIN, [js.Poisson("visits ~ 1", **blanks), answer], method="ml")
    study = js.simulate(survey, grid={"n": [400]}, estimators={"m": model}, replications=1, seed=1)
    fit = model.fit(study.data(0))
    assert fit.converged
    found = study.estimates().set_index("estimand")["estimate"]
    assert found.to_dict() == approx(fit.summary()["estimate"].to_dict(), abs=1e-5)


def test_an_outlier_does_not_widen_the_scales_of_a_t_outcome():
    table = design().assign(y=stats.t(4).rvs(600, random_state=1))
    model = js.PrincipalStrata(PLAIN, js.StudentT("y ~ 1"))
    clean, spoilt = model.fit_many([table, table.assign(y=table.y.mask(table.index == 0, 9999))])
    assert spoilt.converged
    for name in ("sigma[always, 1]", "effect[always]"):
        assert_mean(spoilt, name, clean.draws(name).mean(), errors=6)


def test_the_dead_count_as_zeros_if_the_user_says_so():
    table = design().assign(y=lambda t: t.d * np.exp(t.x))
    strata = js.truncation("z", "d").drop("protected", "harmed")
    outcome = js.LogNormal("y ~ 1", zero_unless="d")
    fit = js.PrincipalStrata(strata, outcome, whole_sample=True, method="ml").fit(table)
    logs = table.query("z == 1 and d == 1")["x"]
    mean = table.d.mean() * np.exp(logs.mean() + logs.var(ddof=0) / 2)
    assert fit.summary().loc["mean[all, 1]", "estimate"] == approx(mean, rel=1e-6)
