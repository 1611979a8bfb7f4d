"""The three models of Licari (2019) against implementations that share no code with jaxstrat."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from pytest import approx

from bench.peers.licari.enrolment import Enrolment
from bench.peers.licari.risk_communication import Concern, Ranking
from examples import enrolment, risk_communication
from jaxstrat.datasets import livorno, ofa

CASES = {
    "enrolment": (enrolment.model, enrolment.THESIS_PRIORS, ofa, Enrolment),
    "concern": (
        risk_communication.concern_model,
        risk_communication.THESIS_PRIORS,
        livorno,
        Concern,
    ),
    "ranking": (
        risk_communication.ranking_model,
        risk_communication.THESIS_PRIORS,
        livorno,
        Ranking,
    ),
}

pytestmark = pytest.mark.usefixtures("float64")


class Pair:
    """Both posteriors, as functions of the peer's coordinates."""

    def __init__(self, name, thesis_priors):
        build, priors, draw, peer = CASES[name]
        table = draw(seed=1)
        exported = build(priors=priors if thesis_priors else {}).numpyro(table)

        def evaluate(position):
            density, sites = log_density(exported, (), {}, {"coordinates": position})
            kept = (site for site in sites.values() if site["type"] == "deterministic")
            return density, {site["name"]: site["value"] for site in kept}

        self.peer = peer(table)
        self.theirs = jax.jit(jax.value_and_grad(lambda x: self.peer.log_density(x, thesis_priors)))
        self._ours = jax.jit(jax.value_and_grad(evaluate, has_aux=True))
        # The two sets of coordinates are affine in each other, so unit steps give the map.
        self._origin = self._standard(np.zeros(len(self.peer.names)))
        steps = [self._standard(x) - self._origin for x in np.eye(len(self._origin))]
        self._jacobian = np.linalg.inv(np.transpose(steps))

    def _standard(self, position):
        sites = self._ours(position)[0][1]
        vector = np.array([sites[name] for name in self.peer.names])
        vector[self.peer.ends[-1] :] = np.log(vector[self.peer.ends[-1] :])
        return np.linalg.solve(self.peer.factor, vector - self.peer.mean)

    def ours(self, standard):
        (density, sites), gradient = self._ours(self._jacobian @ (standard - self._origin))
        density += np.linalg.slogdet(self._jacobian)[1]
        return float(density), np.asarray(gradient) @ self._jacobian, jax.device_get(sites)

    def points(self):
        random = np.random.default_rng(1)
        return [spread * random.normal(size=len(self._origin)) for spread in (0.1, 0.5, 1)]


@pytest.mark.parametrize("name", CASES)
def test_density_gradient_and_estimands(name):
    pair = Pair(name, thesis_priors=False)
    estimands = jax.jit(pair.peer.estimands)
    for point in pair.points():
        density, gradient, reported = pair.ours(point)
        expected, slope = pair.theirs(point)
        assert density == approx(float(expected), rel=1e-8)
        assert gradient == approx(np.asarray(slope), rel=1e-6, abs=1e-6)
        theirs = jax.device_get(estimands(pair.peer.vector(point)))
        for key in reported.keys() - set(pair.peer.names):
            # Only the grade is integrated by a rule, here against a sum over every count.
            tolerance = 1e-3 if "[grade" in key else 1e-8
            assert reported[key] == approx(theirs[key], abs=tolerance), key


@pytest.mark.parametrize("name", ["enrolment", "concern"])  # the ranking has the latter's priors
def test_the_thesis_priors(name):
    pair, constants = Pair(name, thesis_priors=True), []
    for point in pair.points():
        (density, gradient, _), (expected, slope) = pair.ours(point), pair.theirs(point)
        assert gradient == approx(np.asarray(slope), rel=1e-6, abs=1e-6)
        constants.append(density - float(expected))
    assert np.ptp(constants) < 1e-5
