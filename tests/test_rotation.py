"""`auto`'s moves without gradients, against exact distributions."""

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions
from pytest import approx
from scipy import stats

import jaxstrat as js
from jaxstrat.engine import flow


@pytest.fixture
def rotating(monkeypatch):
    """Whether each chunk of the sampler was one of rotations."""
    chunks, work = [], flow._Crew.work

    def spy(crew, state):
        if state.shared:
            chunks.append(bool(state.shared.tuning.rotating))
        return work(crew, state)

    monkeypatch.setattr(flow._Crew, "work", spy)
    return chunks


def fit(distribution, ess):
    return js.NumPyroModel(lambda: numpyro.sample("x", distribution)).fit(seed=1, ess=ess)


def test_both_tails_of_a_skewed_posterior(rotating):
    draws = fit(distributions.Gamma(jnp.array([8.0, 30.0])), 50_000).draws("x[0]")
    assert np.mean(rotating) > 0.9
    for level in (0.005, 0.025, 0.5, 0.975, 0.995):
        error = np.sqrt(level * (1 - level) / 15_000)
        assert np.mean(stats.gamma(8).cdf(draws) < level) == approx(level, abs=4 * error)


def test_a_light_far_mode_keeps_the_chains_jumping(rotating):
    weights = distributions.Categorical(jnp.array([0.995, 0.005]))
    parts = distributions.Normal(jnp.array([-1.5, 1.5]), 0.1)
    draws = fit(distributions.MixtureSameFamily(weights, parts), 20_000).draws("x")
    assert not any(rotating)
    assert np.mean(draws > 0) == approx(0.005, abs=4 * np.sqrt(0.005 / 4000))


def test_heavy_tails_end_on_trajectories(rotating):
    draws = fit(distributions.StudentT(3.0).expand([3]), 5000).draws("x[0]")
    assert not rotating[-1]
    assert np.mean(np.abs(draws) > stats.t(3).ppf(0.975)) == approx(0.05, abs=0.02)
