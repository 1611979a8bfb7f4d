"""Data that the model does not suit are said to be so; data that it suits are left in peace."""

import numpy as np
import pytest
from pytest import approx

import jaxstrat as js
from synthetic import trial, usual_model


def test_well_specified_trials_raise_no_warning():
    fits = usual_model().fit_many([trial(seed=seed) for seed in range(100)])
    assert [fit.warnings for fit in fits if fit.warnings or fit.failure] == []


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_reversed_arms_contradict_monotonicity(method):
    fit = usual_model(method=method).fit(trial().eval("z = 1 - z"))
    assert "monotonicity fails" in fit.warnings[0]


def test_a_skewed_outcome():
    assert "far from normal" in usual_model().fit(trial().eval("y = exp(y)")).warnings[0]


def test_a_stratum_that_settles_on_the_zeros_has_collapsed():
    table = trial(2000)
    zero = np.random.default_rng(1).uniform(size=2000) < 0.3
    fit = usual_model("y ~ 1").fit(table.assign(y=np.where(zero, 0, table.y + 5)))
    assert set(fit.summary()["status"]) == {"collapsed scale"}
    assert "of the values of y equal 0" in " ".join(fit.warnings)


def test_a_binary_outcome_is_not_normal():
    with pytest.raises(js.DataError, match="use Bernoulli"):
        usual_model("cured ~ age").fit(trial())


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_a_huge_effect_does_not_inflate_the_scales_prior(method):
    plain, huge = (
        usual_model(method=method).fit(trial().eval(f"y = y + {gap} * d")).summary()
        for gap in (0, 500)
    )
    error = 0.2 * plain.loc["effect[complier]", "se"]
    assert huge.loc["effect[complier]", "estimate"] - 500 == approx(
        plain.loc["effect[complier]", "estimate"], abs=error
    )
