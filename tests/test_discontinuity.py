"""Windows, the spike-and-slab model and the randomisation test."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import jaxstrat as js
from jaxstrat_kernels.discontinuity import balance, spike
from synthetic import assert_mean, everything


@pytest.mark.parametrize("tuning", [0, 0.1, 0.3, 1, 1.5])
@pytest.mark.usefixtures("float64")
def test_the_chance_of_the_spike_does_not_depend_on_tuning(tuning):
    """A likelihood of N(0.25, 0.13^2), a slab of N(0, 1) and even odds give 0.557."""
    chains = 40_000
    prior = spike.Hyperparameters(jnp.zeros(2), jnp.array([1e-14, 1]), 0.5)
    stand_in = spike.StandIn(jnp.array([[0], [0.2]]), jnp.array([[0], [tuning / 0.13**2]]))

    def move(effect, key):
        uniform = jax.random.uniform(key, (4, chains), minval=1e-15)
        loglik = lambda indices: -0.5 * ((indices[1] - 0.25) / 0.13) ** 2  # noqa: E731
        return spike.move(uniform, effect, prior, stand_in, loglik), None

    start = spike.Effect(jnp.zeros(chains), jnp.zeros(chains))
    end, _ = jax.lax.scan(move, start, jax.random.split(jax.random.key(1), 60))
    assert np.mean(end.difference == 0) == approx(0.557, abs=4 * 0.5 / chains**0.5)


@pytest.mark.usefixtures("float64")
def test_a_sweep_keeps_the_joint_distribution():
    """Geweke's (2004) test, with one continuous term and three binary ones."""
    random, size, units = np.random.default_rng(1), 4000, 9
    prior = balance.Hyperprior(*np.array([[1, 0.8], [2, 2], [1, 0.64], [2, 1.0]]))
    mean = random.normal(0, prior.mean_sd, (size, 2))
    sd = np.sqrt(prior.variance_rate / random.gamma(prior.variance_shape, size=(size, 2)))
    intercept, slab = random.normal(mean.T[..., None], sd.T[..., None], (2, size, 4))
    in_slab = random.uniform(size=(size, 4)) > random.beta(*prior.spike, (size, 1))
    index = np.stack([intercept, intercept + slab * in_slab], 1)[..., None]
    noise = random.normal(size=(size, 2, 4, units))
    values = 1.0 * (index + noise > 0)
    sigma = np.sqrt(0.1 / random.exponential(size=(size, 1, 1)))
    values[:, :, 0] = index[:, :, 0] + sigma * noise[:, :, 0]

    def statistics(effect, mean):
        return jnp.tanh(jnp.hstack([*effect, effect.difference == 0, mean, mean**2]))

    def change(keys, state, centre, squares):
        sums = balance.Sums(jnp.full((2, 4), 1.0 * units), centre, squares, jnp.arange(4) > 0)

        def sweep(old, key):
            effect, drawn = balance.sweep(key, *old, sums, prior)
            return (effect, drawn.mean), None

        return statistics(*jax.lax.scan(sweep, state, keys)[0]) - statistics(*state)

    keys = random.integers(0, 2**32, (size, 10, 2), np.uint32)
    start = spike.Effect(intercept, slab * in_slab), mean
    changes = jax.jit(jax.vmap(change))(keys, start, values.mean(-1), units * values.var(-1))
    assert np.abs(changes.mean(0) / changes.std(0) * size**0.5).max() < 4


SMALL = pd.DataFrame(
    {
        "score": [-1.0] * 6 + [0.0] * 5 + [3.0],
        "size": [3.1, 5, 4.2, 2, 4.4, 3.3, 5.5, 4.1, 6.3, 7, 3.9, np.nan],
        "flag": [0, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0],  # it all but separates the sides
        "kind": list("aabcabbcccab"),
    }
)


def test_the_posterior_against_draws_from_the_prior_weighted_by_the_likelihood():
    model = js.WindowBalance("score", 0, ["size", "flag", "kind"], [1], spike=(2, 1), slab=0.8)
    fit = model.fit(SMALL, seed=1, ess=20_000)
    random, draws, rows = np.random.default_rng(1), 2_000_000, SMALL[:11]

    def population(sd, rate):
        variance = rate / random.gamma(2, size=draws)
        return random.normal(random.normal(0, sd, draws), np.sqrt(variance), (4, draws))

    share = random.beta(2, 1, draws)
    intercept = population(1, 1)
    difference = population(0.8, 0.64) * (random.uniform(size=(4, draws)) > share)
    standard = (rows["size"] - rows["size"].mean()) / rows["size"].std(ddof=0)
    events = rows["flag"] == 1, rows["kind"] == "b", (rows["kind"] == "c")[rows["kind"] != "b"]
    weight, squares = 1, 0
    for side in (0, 1):
        own, index = rows.index[(rows["score"] >= 0) == side], intercept + side * difference
        squares += sum((value - index[0]) ** 2 for value in standard[own])
        for event, chance in zip(events, stats.norm.cdf(index[1:]), strict=True):
            seen = event[event.index.intersection(own)]
            weight *= chance ** seen.sum() * (1 - chance) ** (~seen).sum()
    weight *= (0.1 + squares / 2) ** -(1 + 11 / 2)  # with the residual variance integrated out
    weight /= weight.sum()

    expected = {
        "balanced[size, 1]": difference[0] == 0,
        "balanced[flag, 1]": difference[1] == 0,
        "balanced[kind[c], 1]": difference[3] == 0,
        "balanced[kind, 1]": (difference[2:] == 0).all(0),
        "difference[size, 1]": difference[0] * rows["size"].std(ddof=0),
        "difference[flag, 1]": difference[1],
        "spike[1]": share,
    }
    assert fit.converged
    assert 1 / np.sum(weight**2) > 1000
    for name, values in expected.items():
        row, mean = everything(fit).loc[name], weight @ values
        error = np.sqrt(row["se"] ** 2 / row["ess"] + weight**2 @ (values - mean) ** 2)
        assert abs(row["estimate"] - mean) < 4 * error, name


def drifting(rows=900):
    """`age` is out of balance only beyond 2."""
    random, score = np.random.default_rng(1), np.linspace(-3, 3, rows)
    age = random.normal(40, 8, rows) + 8 * np.sign(score) * (np.abs(score) > 2)
    return pd.DataFrame({"score": score, "age": age, "sex": random.integers(0, 2, rows)})


MODELS = [
    kind("score", 0, ["age", "sex"], [3, 1, 2]) for kind in (js.WindowBalance, js.RandomisationTest)
]


@pytest.mark.parametrize("model", MODELS, ids=type)
def test_the_table_and_the_suggestion_survive_saving(model, tmp_path):
    fit = model.fit(drifting(), seed=1)
    fit.save(tmp_path / "windows.fit")
    saved = js.load(tmp_path / "windows.fit")
    assert saved.balance().columns.tolist() == [(1, 300), (2, 600), (3, 900)]
    assert saved.balance().loc["age", 3].item() < 0.01
    assert saved.suggested_bandwidth == 2
    assert repr(saved) == repr(fit)
    assert saved.plot().axes[0].lines[0].get_ydata().tolist() == fit.balance().loc["age"].tolist()


@pytest.mark.parametrize("model", MODELS, ids=type)
def test_units_and_codes_change_nothing(model):
    table = drifting()
    other = table.assign(age=2e3 + 1e-3 * table.age, sex=table.sex.map({0: "f", 1: "m"}))
    first, second = (model.fit(one, seed=1).balance().to_numpy() for one in (table, other))
    assert first == approx(second, abs=1e-9)


def test_counts_stand_for_rows():
    table = drifting().assign(age=lambda t: t.age.round(-1), score=lambda t: t.score.round(1))
    counted = table.value_counts().reset_index(name="n")
    fits = MODELS[0].fit(table, seed=1), MODELS[0].fit(counted, counts="n", seed=1)
    assert fits[0].balance().to_numpy() == approx(fits[1].balance().to_numpy(), abs=1e-9)


def test_p_values_against_every_assignment():
    fit = js.RandomisationTest("score", 0, ["size", "flag"], [1], permutations=50_000).fit(SMALL)
    for name in ("size", "flag"):
        values = SMALL[name].to_numpy()[:11]
        differences = [
            values[list(above)].mean() - np.delete(values, above).mean()
            for above in itertools.combinations(range(11), 5)
        ]
        exact = np.mean(np.abs(differences) >= abs(differences[-1]) - 1e-9)
        test, difference = fit.summary().loc[[f"p_value[{name}, 1]", f"difference[{name}, 1]"]].iloc
        assert abs(test["estimate"] - exact) < 4 * test["se"]
        assert difference["estimate"] == approx(differences[-1])
        assert difference["se"] == approx(np.hypot(stats.sem(values[6:]), stats.sem(values[:6])))


def test_in_a_study_the_test_holds_its_size_and_the_model_finds_balance():
    def balanced(key, n):
        score, age = jax.random.normal(key, (2, n))
        return {"score": score, "age": age}, {}

    windows = "score", 0, ["age"], [0.5, 1]
    estimators = {
        "test": js.RandomisationTest(*windows, permutations=199),
        "model": js.Method(js.WindowBalance(*windows), ess=100, chains=2),
    }
    study = js.simulate(balanced, grid={"n": [64]}, estimators=estimators, replications=96, seed=1)
    found = study.estimates().set_index("estimand")
    assert set(found["status"]) == {"ok"}
    assert stats.kstest(found.loc["p_value[age, 0.5]", "estimate"], "uniform").pvalue > 0.001
    assert found.loc["balanced[age, 1]", "estimate"].median() > 0.7


def test_a_fuzzy_design_from_window_to_effect():
    random, score = np.random.default_rng(1), np.round(np.linspace(12, 20, 1601), 3)
    kind = random.choice(3, len(score))
    received = (kind == 2) | ((kind == 1) & (score < 16))
    trend = 5 * np.maximum(np.abs(score - 16) - 2.1, 0) * np.sign(score - 16)
    table = pd.DataFrame({"score": score, "d": received})
    table["y"] = random.normal(3 * kind + 2 * received + trend)
    near = js.window(table, "score", 16, 2.1, treated="below", assigned="z")
    assert near["score"].agg(["min", "max"]).tolist() == [13.9, 18.1]
    assert near.loc[near["score"] == 16, "z"].item() == 0
    assert "z" not in table
    strata = js.noncompliance("z", "d")
    model = js.PrincipalStrata(
        strata, js.Gaussian("y ~ 1"), exclusion=["never", "always"], method="ml"
    )
    row = model.fit(near).summary().loc["effect[complier]"]
    assert abs(row["estimate"] - 2) < 3 * row["se"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(score=t.score.abs()), "below 0 within the bandwidths '1', '2', '3'"),
        (lambda t: t.assign(age=t.age.mask(t.index == 450)), r"'age' is missing in 1 row \(450\)"),
        (lambda t: t.assign(sex=1), "'sex' is constant"),
        (lambda t: t.assign(age=t.age.mask(t.index == 450, np.inf)), "infinite"),
    ],
)
def test_bad_data_are_named(change, message):
    with pytest.raises(js.DataError, match=message):
        MODELS[0].fit(change(drifting()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bandwidths": [1, 1.0]}, "different bandwidths"),
        ({"bandwidths": [(1, 2)]}, "must be a number"),
        ({"bandwidths": [-1]}, "positive"),
        ({"covariates": ["score"]}, "other `covariates`"),
        ({"cutoff": "16"}, "must be a number"),
        ({"spike": 0.5}, "two positive numbers"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(js.ModelError, match=message):
        js.WindowBalance(
            **{"running": "score", "cutoff": 0, "covariates": ["a"], "bandwidths": [1]} | settings
        )


def test_levels_that_a_window_lacks_change_nothing_in_it():
    table = drifting().assign(site=np.resize(list("abc"), 900))
    table.loc[table["score"].abs() > 2, "site"] = np.resize(list("stuvwxyz"), 300)
    model = js.WindowBalance("score", 0, ["site"], [1])
    trimmed = model.fit(table[table["score"].abs() <= 1])
    assert model.fit(table).summary().equals(trimmed.summary())
    wider = js.WindowBalance("score", 0, ["site"], [1, 3]).fit(table)
    assert_mean(wider, "balanced[site, 1]", trimmed.draws("balanced[site, 1]").mean(), errors=6)


def test_a_covariate_that_separates_the_sides_is_simply_out_of_balance():
    fit = MODELS[0].fit(drifting().assign(sex=lambda t: t.score >= 0), seed=1)
    assert fit.converged
    assert fit.balance().loc["sex"].max() == 0


def test_a_float32_score_keeps_its_cutoff_and_its_edges():
    table = pd.DataFrame({"score": np.float32([60.0, 60.2, 60.4, 60.6, 60.8, 61])})
    for cutoff in (60.4, 60.6):
        near = js.window(table, "score", cutoff, 0.2, treated="above")
        assert near["assigned"].tolist() == [0, 1, 1]
    with pytest.raises(js.DataError, match="one side"):
        js.window(table, "score", 60, 1, treated="above")


def test_an_outlier_in_a_wider_window_leaves_a_narrower_one_alone():
    table, rows = drifting(), ["difference[age, 1]", "p_value[age, 1]"]
    spoilt = table.assign(age=table.age.mask(table.score > 2.9, 999_999_999))
    clean, found = (
        MODELS[1].fit(one).summary().loc[rows, ["estimate", "se"]] for one in (table, spoilt)
    )
    assert found.to_numpy() == approx(clean.to_numpy())


def test_a_wider_window_does_not_change_the_kind_of_a_narrower_one_s_covariate():
    table = drifting()
    spoilt = table.assign(sex=table.sex.mask(table.score > 2.9, 2))
    first, second = (MODELS[0].fit(one, seed=1) for one in (table, spoilt))
    assert_mean(second, "difference[sex, 1]", first.draws("difference[sex, 1]").mean(), errors=6)
    assert_mean(second, "balanced[sex, 1]", first.draws("balanced[sex, 1]").mean(), errors=6)


def test_a_second_beyond_a_month_is_outside():
    seconds = 1_700_000_000 + np.array([-1, 0, 2_592_000, 2_592_001])
    near = js.window({"time": seconds}, "time", 1_700_000_000, 2_592_000, treated="above")
    assert near["time"].tolist() == seconds[:3].tolist()
