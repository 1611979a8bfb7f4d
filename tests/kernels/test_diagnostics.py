import arviz
import jax
import numpy as np
import pytest
from pytest import approx
from scipy.signal import lfilter

from jaxstrat_kernels.inference.diagnostics import diagnose


def autoregression(correlation, chains=8, length=600):
    noise = np.random.default_rng(1).normal(size=(chains, length + 100))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)[:, 100:]


def diagnosed(draws):
    """In a buffer whose unfilled part holds rubbish."""
    buffer = np.pad(draws.T, ((0, 168), (0, 0)), constant_values=99.0)[None]
    return [float(x[0]) for x in jax.jit(diagnose)(buffer, draws.shape[1])]


@pytest.mark.parametrize("correlation", [-0.3, 0, 0.5, 0.9])
@pytest.mark.parametrize("transform", [np.positive, lambda x: np.exp(3 * x)], ids=["plain", "skew"])
def test_agrees_with_arviz(correlation, transform):
    draws = transform(autoregression(correlation))
    r_hat, ess = diagnosed(draws)
    assert ess == approx(arviz.ess(draws), rel=0.08)
    assert r_hat - 1 == approx(arviz.rhat(draws) - 1, rel=0.2, abs=0.001)


@pytest.mark.parametrize(("chains", "length"), [(8, 600), (256, 32)])
def test_r_hat_sees_one_start_in_eight_that_has_not_mixed(chains, length):
    draws = autoregression(0.3, chains, length)
    astray = (np.arange(chains) % 8 == 0)[:, None]
    assert diagnosed(draws)[0] < 1.01
    assert diagnosed(draws + astray)[0] > 1.02
    assert diagnosed(draws * (1 + 2 * astray))[0] > 1.02


def test_a_constant_is_exempt():
    assert np.isnan(diagnosed(np.full((8, 600), 3.0))).all()
