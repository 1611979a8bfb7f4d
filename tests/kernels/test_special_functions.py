"""Tails and random draws against SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from jaxstrat_kernels import normal, random
from jaxstrat_kernels.links import Logit, Probit

pytestmark = pytest.mark.usefixtures("float64")
PRECISIONS = [(np.float32, 3e-6), (np.float64, 1e-12)]


@pytest.mark.parametrize(("dtype", "error"), PRECISIONS)
@pytest.mark.parametrize("link", [Probit(), Logit()], ids=repr)
def test_a_link_stays_accurate_far_into_its_tails(link, dtype, error):
    index = np.r_[np.linspace(-8, 8, 161), -40, 40, -300, 300].astype(dtype)
    law = stats.norm if link == Probit() else stats.logistic
    for side in (1, -1):
        (mantissa, exponent), score = link.factor(jnp.full_like(index, side), jnp.array(index))
        expected = law.logcdf(side * index.astype(float))
        assert np.log(mantissa) + np.array(exponent) == approx(expected, rel=error, abs=error)
        slope = side * np.exp(law.logpdf(index.astype(float)) - expected)
        assert np.array(score) == approx(slope, rel=30 * error, abs=error)


@pytest.mark.parametrize("limit", [-10, -5, -3, 0, 2, 7])
def test_a_truncated_normal_in_float32(limit):
    levels = (np.arange(2000) + 0.5) / 2000
    draws = normal.draw_below(jnp.float32(1 - levels), jnp.float32(limit))
    assert stats.truncnorm(-np.inf, limit).cdf(np.array(draws, float)) == approx(levels, abs=1e-4)


@pytest.mark.parametrize("shape", [1.0, 1.5, 40.0, 5e5])
def test_gamma_draws(shape):
    uniform = np.random.default_rng(1).uniform(size=(2, random.GAMMA_TRIES, 50_000))
    draws = random.gamma(jnp.float32(uniform), jnp.full(50_000, shape))
    assert stats.kstest(np.array(draws), stats.gamma(shape).cdf).pvalue > 0.001


def test_neighbouring_keys_and_blocks_give_unrelated_streams():
    like, key = jnp.zeros(20_000, jnp.float32), jnp.array([2**32 - 1, 7], jnp.uint32)
    draw = jax.jit(lambda key, block: random.block_uniforms(key, block, 3, like))
    places = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    streams = np.vstack([draw(random.offset_key(key, a, b), block) for a, b, block in places])
    assert stats.kstest(streams.ravel(), "uniform").pvalue > 0.001
    correlations = np.corrcoef(special.ndtri(streams)) - np.eye(len(streams))
    assert np.abs(correlations).max() < 4 / np.sqrt(len(like))
