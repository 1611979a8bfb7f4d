"""The fits that are compared. They have names, so that another process can repeat them."""

import time
from dataclasses import replace
from functools import cache

import numpyro
from numpyro import distributions

import jaxstrat as js
from bench import selection, studies
from bench.studies import TRIAL
from jaxstrat.engine.compiler import kernel_settings
from jaxstrat.simulation.chunk import Setup
from jaxstrat.simulation.generation import Design, Members, Segment
from jaxstrat.simulation.grid import Grid, shape_of

_COMPARED = 64  # replications


def _regression(x0, y):
    normal = distributions.Normal
    intercept, slope = (numpyro.sample(name, normal(0, 5)) for name in ("intercept", "slope"))
    scale = numpyro.sample("scale", distributions.HalfNormal(5))
    numpyro.sample("y", normal(intercept + slope * x0, scale), obs=y)


MODELS = {
    **{f"strata-{name}": TRIAL.model(name) for name in ("auto", "gibbs", "hmc", "nuts", "ml")},
    **{
        f"heckman-{name}": js.Heckman("y ~ x0 + x1", "q ~ x0 + x1 + z", method=name)
        for name in ("ml", "two-step", "gibbs")
    },
    "numpyro-model": js.NumPyroModel(_regression),
}


@cache
def _table(name, seed):
    if name.startswith("heckman"):
        return selection.table(TRIAL.rows, 2, seed)
    return replace(TRIAL, seed=seed).table()


def timed(call, *arguments, **options):
    began = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - began


def answer(name):
    """One fit's summary, and its seconds."""
    fit, seconds = timed(MODELS[name].fit, _table(name, 1), progress=False)
    if not fit.converged:
        raise SystemExit(f"{name}: {fit.failure}")
    return fit.summary(), seconds


def study(name, count):
    """A study's first estimates, and its replications a second."""
    timed = studies.run(name, count)
    rows = timed.study.estimates()
    return rows[rows["truth"].notna()].iloc[:_COMPARED], count / timed.seconds


def compile_study(name, count):
    """Leave the compiled code in the cache, without running the study."""
    design, grid, estimator = studies.STUDIES[name]
    grid = Grid.of(grid)
    method = estimator if isinstance(estimator, js.Method) else js.Method(estimator)
    workload = {shape_of(grid.factors, grid.cells[0]): count}
    setup = Setup(Design(design, grid.factors, 1, ()), {name: method}, workload)
    with kernel_settings():
        runner = setup.workshop(grid.cells[0]).runner(name)
        runner.start(Members.of([Segment(grid.cells[0], 0, 1)]), print)
