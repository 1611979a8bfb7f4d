"""Every family against SciPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from jaxstrat_kernels.families.bernoulli import Bernoulli
from jaxstrat_kernels.families.counts import Counts, stirling_remainder
from jaxstrat_kernels.families.gaussian import Gaussian
from jaxstrat_kernels.families.log_normal import LogNormal, TruncatedLogNormal
from jaxstrat_kernels.families.negative_binomial import NegativeBinomial
from jaxstrat_kernels.families.poisson import Poisson
from jaxstrat_kernels.families.student_t import StudentT
from jaxstrat_kernels.families.truncated_normal import TruncatedNormal
from jaxstrat_kernels.links import Logit

pytestmark = pytest.mark.usefixtures("float64")


def truncated(lower, upper):
    return lambda m, s: stats.truncnorm((lower - m) / s, (upper - m) / s, m, s)


def negative_binomial(index, dispersion):
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(index + 1)))


# A family, its twin in SciPy, and (index, scale) pairs from the ordinary to the extreme.
LIMITED = [(0.3, 0.7), (-1.5, 1), (5, 0.5), (-9, 0.5), (0, 40)]
CASES = {
    "normal": (Gaussian(), stats.norm, [(0.3, 0.7)]),
    "t": (StudentT(5.0), lambda m, s: stats.t(5, m, s), [(0.3, 0.7)]),
    "log-normal": (LogNormal(0.6), stats.norm, [(0.3, 0.7)]),
    "truncated": (TruncatedNormal(-1.0, 2.0), truncated(-1, 2), LIMITED),
    "one limit": (TruncatedNormal(-1.0, 1e4), truncated(-1, np.inf), LIMITED[:4]),
    "truncated log": (TruncatedLogNormal(-1.0, 2.0, 0.3), truncated(-1, 2), LIMITED),
    "logit": (Bernoulli(Logit()), lambda m, _: stats.bernoulli(special.expit(m)), [(0.8, 1)]),
    "Poisson": (
        Poisson(1.0),
        lambda m, _: stats.poisson(np.exp(m + 1)),
        [(-4, 1), (0, 1), (1.3, 1), (2.3, 1), (3, 1), (9, 1)],
    ),
    "negative binomial": (
        NegativeBinomial(1.0),
        negative_binomial,
        [(-2, 0.5), (1, 0.3), (2, 1), (4, 2), (6, 0.1), (2, 1e-5)],
    ),
}
EVERY = pytest.mark.parametrize(
    ("family", "twin", "index", "scale"),
    [
        pytest.param(family, twin, *point, id=f"{name} {point}")
        for name, (family, twin, points) in CASES.items()
        for point in points
    ],
)


@partial(jax.jit, static_argnums=(0, 1))
def call(family, method, *arguments):
    return getattr(family, method)(*arguments)


def later_probability(response, centre, sd):
    """A strong dependence: a standard deviation moves a probit's index by 1."""
    return jax.scipy.special.ndtr(0.3 + (response - centre) / sd)


@partial(jax.jit, static_argnums=0)
def integrals(family, index, scale, centre, sd):
    functions = jnp.asarray, partial(later_probability, centre=centre, sd=sd)
    return [family.rule(index, scale).average(function, index) for function in functions]


def log_density(law, values):
    return law.logpmf(values) if hasattr(law.dist, "pmf") else law.logpdf(values)


def expectation(law, function):
    if hasattr(law.dist, "pmf"):
        values = np.arange(law.ppf(1 - 1e-13) + 1)
        return law.pmf(values) @ np.array(function(values))
    steps = np.linspace(-7, 7, 561)
    return special.softmax(-0.5 * steps**2) @ np.array(function(law.ppf(special.ndtr(steps))))


@EVERY
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-6), (np.float32, 2e-4)])
def test_density_and_scores(family, twin, index, scale, dtype, error):
    values = twin(index, scale).ppf([0.001, 0.2, 0.5, 0.9, 0.999]).astype(dtype)
    ones = np.ones_like(values)
    density, *scores = call(family, "factor", values, ones, index * ones, ones / scale)
    assert {x.dtype for x in (*density, *scores)} == {np.dtype(dtype)}
    exact = values.astype(float)
    left_out = stirling_remainder(exact) if isinstance(family, Counts) else 0
    expected = log_density(twin(index, scale), exact)
    assert np.array(density.log - left_out) == approx(expected, rel=error, abs=error)
    for score, (shift, stretch) in zip(scores, 1e-4 * np.eye(2), strict=True):
        ahead, behind = (
            log_density(twin(index + sign * shift, scale * np.exp(sign * stretch)), exact)
            for sign in (1, -1)
        )
        assert np.array(score) == approx((ahead - behind) / 2e-4, rel=20 * error, abs=100 * error)


@EVERY
def test_means_and_integrals(family, twin, index, scale):
    law, at = twin(index, scale), (jnp.full(1, index, float), jnp.array(scale, float))
    assert call(family, "mean", *at)[0] == approx(float(expectation(law, family.value)), rel=1e-6)
    centre, sd = law.mean(), law.std()
    mean, probability = integrals(family, *at, centre, sd)
    assert mean[0] == approx(centre, abs=3e-3 * sd)
    expected = expectation(law, lambda response: later_probability(response, centre, sd))
    assert probability[0] == approx(expected, abs=1e-3)


@EVERY
def test_draws(family, twin, index, scale):
    law, size = twin(index, scale), 20_000
    at = jnp.full(size, index, jnp.float32), jnp.float32(scale)
    draws = np.array(call(family, "draw", jax.random.key(1), *at))
    points = law.ppf([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
    expected = law.cdf(points)
    error = np.sqrt(expected * (1 - expected) / size)
    assert np.all(np.abs(np.mean(draws[:, None] <= points, 0) - expected) <= 4 * error)


@pytest.mark.parametrize("name", CASES)
def test_a_row_without_a_response_counts_for_nothing(name):
    zeros = jnp.zeros(2, jnp.float32)
    density, *scores = call(CASES[name][0], "factor", zeros, zeros, zeros, zeros)
    assert np.all(density.log == 0)
    assert np.isfinite(scores).all()


def test_an_enormous_scale_leaves_a_truncated_normal_uniform():
    family, ones = TruncatedLogNormal(-1.0, 2.0, 0.3), jnp.ones(1, jnp.float32)
    assert family.factor(ones, ones, ones, 0 * ones)[0].log[0] == approx(-np.log(3), abs=1e-4)
    mean = (np.exp(0.6) - np.exp(-0.3)) / 0.9
    assert family.mean(ones, jnp.inf * ones)[0] == approx(mean, rel=1e-3)
