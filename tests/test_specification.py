"""The strata algebra, and mistakes in a model."""

import itertools

import numpy as np
import pytest
from numpyro.distributions import Normal, Poisson, Uniform

import jaxstrat as js
from synthetic import lowered, trial, usual_model


def test_the_standard_designs():
    assert js.noncompliance("z", "d").names == ("never", "complier", "always")
    assert js.noncompliance("z", "d", one_sided=True).names == ("never", "complier")
    assert js.truncation("z", "s", monotone="decreasing").names == ("never", "harmed", "always")
    table = js.noncompliance("z", "d", monotone=False).table()
    assert table.columns[table.loc["0", "1"]].tolist() == ["defier", "always"]


def test_nested_intermediates():
    first = js.Intermediate("enrolled", monotone="increasing")
    strata = js.Strata("z", [first, js.Intermediate("active", defined_if="enrolled")])
    assert strata.names == ("00/**", "01/*0", "01/*1", "11/00", "11/01", "11/10", "11/11")
    assert len(strata.drop("11/10").names) == 6


def test_restrictions_within_some_strata_and_unions():
    strata = js.Strata("z", [js.Intermediate("d", "increasing"), js.Intermediate("r")])
    strata = strata.union("noncompliers", "00/??", "11/??").rename({"01/11": "target"})
    strata = strata.restrict("r", "unaffected", within="noncompliers")
    strata = strata.restrict("r", "increasing", within="01/??")
    assert strata.names == ("00/00", "00/11", "01/00", "01/01", "target", "11/00", "11/11")
    assert strata.drop("11/??").unions == {"noncompliers": (0, 1)}
    assert set(strata.relax("r").names) - set(strata.names) == {"01/10"}
    assert "noncompliers = 00/00 + 00/11 + 11/00 + 11/11" in repr(strata)
    for name in ("target", "all", "a, b", ""):
        with pytest.raises(js.ModelError, match="Names must"):
            strata.union(name, "01/??")


def test_every_stratum_is_in_one_group_of_each_arm():
    kinds = [None, "increasing", "decreasing"]
    for first, second, parent in itertools.product(kinds, kinds, [None, "a"]):
        strata = js.Strata("z", [js.Intermediate("a", first), js.Intermediate("b", second, parent)])
        assert (strata.table().groupby(level="z").sum() == 1).all(axis=None)


@pytest.mark.parametrize(
    "settings",
    [{}, {"sequence": ["never", ["protected", "harmed"], "always"]}, {"link": "logit"}],
    ids=str,
)
@pytest.mark.parametrize("covariates", [0, 12])
def test_default_priors_expect_equal_shares(settings, covariates):
    generator, names = np.random.default_rng(1), [f"x{k}" for k in range(covariates)]
    table = trial().assign(**{name: generator.normal(size=600) for name in names})
    outcome = js.Gaussian("y ~ " + " + ".join(["1", *names]))
    plan, data = lowered(js.PrincipalStrata(js.truncation("z", "d"), outcome, **settings), table)
    model, terms = plan.layout.model, data.blocks.rows.membership_terms[0, :, :600]
    vectors = generator.normal(data.prior.mean, data.prior.sd, (100_000, model.first_scale))
    units = terms.T[generator.integers(0, 600, 100_000)]
    indices = [np.float32(np.sum(node.T * units, 1)) for node in model.node_coefficients(vectors.T)]
    shares = np.mean(model.membership.probabilities(indices), 1)
    assert shares == pytest.approx([0.25] * 4, abs=0.005)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"exclusion": ["nevr"]}, "Did you mean 'never'"),
        ({"method": "mle"}, "Did you mean 'ml'"),
        ({"formula": "y ~ age + d"}, "before assignment"),
        ({"formula": "y ~ age - 1"}, "intercept"),
        ({"formula": "y ~ age^2"}, r"I\(age\*\*2\)"),
        ({"formula": "y ~ open('x')"}, "does not allow"),
        ({"formula": "y ~ age +"}, "Cannot read"),
        ({"sequence": ["never", "always"]}, "each of"),
        ({"ordering": ["never > always", "always > never"]}, "circular"),
        ({"ordering": ["never, 0 > never, 1"]}, "circular"),
        ({"priors": {"outcome[agee]": Normal()}}, r"Did you mean 'outcome\[age\]'"),
        ({"priors": {"outcome[age]": Poisson(1.0)}}, "continuous"),
        ({"priors": {"sigma*": Uniform(5, 3, validate_args=False)}}, "lower limit|cannot be"),
        ({"priors": {"outcome[age]": Normal(0, -1, validate_args=False)}}, "scale cannot be -1"),
        ({"priors": {"nothing": Normal()}, "method": "ml"}, "no parameter 'nothing'"),
        ({"priors": [1]}, "must be a dict"),
        ({"exclusion": True}, "list of strings"),
        ({"finite_sample": True, "method": "ml"}, "need a sampler"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(js.ModelError, match=message):
        usual_model(**settings).fit(trial())


@pytest.mark.parametrize("option", [{"ess": 0}, {"chains": 12}, {"seed": -1}, {"max_draws": 0.5}])
def test_mistakes_in_the_effort_are_named(option):
    with pytest.raises(js.ModelError, match=next(iter(option))):
        usual_model().fit(trial(), **option)
