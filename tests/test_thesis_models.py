"""The three models of Licari (2019) against implementations that share no code with jaxstrat."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from pytest import approx

from bench.peers.licari.enrolment import Enrolment
from bench.peers.licari.risk_communication import Concern, Ranking
from examples import enrolment, risk_communication
from jaxstrat.data.table import Table
from jaxstrat.datasets import livorno, ofa
from jaxstrat.engine.estimator import Effort, checked_arrays

CASES = {
    "enrolment": (partial(enrolment.model, finite_sample=False), ofa, Enrolment, enrolment),
    "concern": (risk_communication.concern_model, livorno, Concern, risk_communication),
    "ranking": (risk_communication.ranking_model, livorno, Ranking, risk_communication),
}

# Each program runs only a few times, so optimising it would cost more than it saves.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def lowered_in_float64(model, table):
    sample = model.read(Table(table))
    plan = model.lower(replace(sample.schema, heavy=True), Effort())
    return plan, checked_arrays(plan, sample)


def affine_map(report, peer):
    """From jaxstrat's coordinates to the peer's, found through the reported parameters."""

    def standard(position):
        reported = report(position)
        vector = np.array([reported[name] for name in peer.names])
        vector[peer.ends[-1] :] = np.log(vector[peer.ends[-1] :])
        return np.linalg.solve(peer.factor, vector - peer.mean)

    origin = standard(np.zeros(len(peer.names)))
    return origin, np.transpose([standard(step) - origin for step in np.eye(len(origin))])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("float64")
def test_density_gradient_and_estimands(name):
    build, draw, make_peer, example = CASES[name]
    table = draw(seed=1)
    peer, (plan, data) = make_peer(table), lowered_in_float64(build(), table)
    values = jit(plan.target.report)

    def report(position):
        return dict(zip(plan.names.reported, np.asarray(values(position, data)), strict=True))

    origin, matrix = affine_map(report, peer)
    points = np.random.default_rng(1).normal(size=(3, len(origin))) * [[0.1], [0.5], [1]]
    positions = np.linalg.solve(matrix, (points - origin).T).T

    def gaps_in_density(plan, data, thesis_priors):
        """It checks the gradients on the way."""
        ours = jit(plan.target.log_density)
        theirs = jit(jax.value_and_grad(lambda x: peer.log_density(x, thesis_priors)))
        for point, position in zip(points, positions, strict=True):
            (density, gradient), (expected, slope) = ours(position, data), theirs(point)
            assert np.asarray(gradient) == approx(np.asarray(slope) @ matrix, rel=1e-6, abs=1e-6)
            yield float(density + data.units.loglik_shift - expected)

    assert list(gaps_in_density(plan, data, False)) == approx(
        [np.linalg.slogdet(matrix)[1]] * 3, abs=1e-5
    )
    if name != "ranking":  # which has the same priors as "concern"
        stated = lowered_in_float64(build(priors=example.THESIS_PRIORS), table)
        assert np.ptp(list(gaps_in_density(*stated, True))) < 1e-5  # equal up to a constant

    for point, position in zip(points, positions, strict=True):
        reported, expected = report(position), peer.estimands(peer.vector(point))
        for key in reported.keys() - set(peer.names):
            # Only the grade is integrated by a rule, here against a sum over every count.
            tolerance = 1e-3 if "[grade" in key else 1e-8
            assert reported[key] == approx(float(expected[key]), abs=tolerance), key
