"""Estimands that users declare, and fits side by side."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.distributions import Normal
from pytest import approx

import jaxstrat as js
from jaxstrat.strata.sensitivity import variants
from synthetic import trial, usual_model


def test_a_declared_estimand_is_that_function_of_the_draws():
    declared = {
        "ratio": lambda e: e["mean[complier, 1]"] / e["mean[complier, 0]"],
        "large": "ratio > 1.35 + 0 * `outcome[age]`",
    }
    fit = usual_model(estimands=declared, whole_sample=True, finite_sample=True).fit(
        trial(), seed=1
    )
    for kind in ("", "sample_"):
        ratio = fit.draws(f"{kind}mean[complier, 1]") / fit.draws(f"{kind}mean[complier, 0]")
        assert fit.draws(f"{kind}ratio") == approx(ratio)
        assert np.array_equal(fit.draws(f"{kind}large"), fit.draws(f"{kind}ratio") > 1.35)
        wald = fit.draws(f"{kind}effect[all]") / fit.draws(f"{kind}effect[d, all]")
        assert wald == approx(fit.draws(f"{kind}effect[complier]"))


def test_a_comparison_sees_the_population_s_value_for_a_stratum_that_is_empty():
    table = trial(60).assign(d=np.arange(60) // 2 % 2, z=np.arange(60) % 2)  # hardly any compliers
    model = js.PrincipalStrata(
        js.noncompliance("z", "d"),
        js.Bernoulli("cured ~ 1"),
        finite_sample=True,
        estimands={"sure": "`effect[complier]` > -2"},
    )
    fit = model.fit(table, seed=1)
    assert np.any(fit.draws("sample_share[complier]") == 0)
    assert np.all(fit.draws("sample_sure") == 1)


def test_a_function_that_has_changed_is_not_served_from_a_cache():
    factor = [2.0]
    model = usual_model(
        method="ml", estimands={"scaled": lambda e: factor[0] * e["effect[complier]"]}
    )
    witnesses = []
    for factor[0] in (2.0, 3.0):
        summary = model.fit(trial()).summary()[["estimate", "se"]]
        assert summary.loc["scaled"].tolist() == approx(factor[0] * summary.loc["effect[complier]"])
        witnesses.append(model.witness([None]))
    assert witnesses[0] != witnesses[1]


@pytest.mark.parametrize(
    ("estimands", "message"),
    [
        ({"a": lambda e: e["effect[compiler]"]}, r"Did you mean 'effect\[complier\]'"),
        ({"a": lambda e: np.log(e["share[never]"])}, "jax.numpy"),
        ({"a": lambda e: jnp.ones(2)}, "one number"),
        ({"a": "open('x')"}, "backticks"),
        ({"share[never]": "1"}, "Two quantities"),
        ([abs], "must be a dict"),
    ],
)
def test_mistakes_in_an_estimand_are_named(estimands, message):
    with pytest.raises(js.ModelError, match=message):
        usual_model(estimands=estimands).fit(trial())


def test_each_variant_is_the_model_that_a_user_would_have_written():
    strata = js.noncompliance("z", "d", monotone=False)
    by_hand = js.PrincipalStrata(
        strata, js.Gaussian("y ~ age"), exclusion=["never", "always"], method="ml"
    )
    compared = usual_model(method="ml").sensitivity(trial())
    table = compared.table()
    assert list(compared.fits) == ["as stated", "d not monotone"]
    assert table["d not monotone"].equals(by_hand.fit(trial()).summary())
    assert np.isnan(table.loc["share[defier]", ("as stated", "estimate")])
    assert "share[defier]" in repr(compared)
    assert "share[defier]" in [axes.get_title() for axes in compared.plot().axes]
    (axes,) = compared.plot("effect[complier]").axes
    shown = axes.collections[1].get_offsets()[:, 0]
    assert shown.tolist() == table.loc["effect[complier]"].xs("estimate", level=1).tolist()


def test_variants_keep_the_other_assumptions():
    intermediates = [js.Intermediate("a", "increasing"), js.Intermediate("b")]
    strata = js.Strata("z", intermediates).restrict("b", "unaffected", within="??/??")
    strata = strata.union("b always", "??/11").drop("00/00")
    own, wide = {"outcome[x]": Normal(0, 1), "sigma": Normal(1, 1)}, {"outcome*": Normal(0, 9)}
    model = js.PrincipalStrata(
        strata, js.Gaussian("y ~ x"), sequence=["b always", "01/00", "11/00"], priors=own
    )
    _, relaxed, other = variants(model, "a", {"wide": wide}).values()
    assert set(relaxed.strata.names) - set(strata.names) == {"10/00", "10/11"}
    assert relaxed.sequence == ["b always", "01/00", "11/00", "10/00"]
    assert list(other.priors) == ["sigma", "outcome*"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relax": ["y"]}, "no intermediate 'y'"),
        ({"priors": {"outcome[age]": Normal()}}, "Name each set"),
        ({"priors": {"wide": {"outcome[agee]": Normal()}}}, "Did you mean"),
    ],
)
def test_mistakes_in_a_variant_are_named(options, message):
    with pytest.raises(js.ModelError, match=message):
        usual_model().sensitivity(trial(), **options)


def test_one_sided_noncompliance_has_no_defiers_to_allow():
    model = js.PrincipalStrata(js.noncompliance("z", "d", one_sided=True), js.Gaussian("y ~ 1"))
    with pytest.raises(js.ModelError, match="no monotonicity to relax"):
        model.sensitivity(trial())
