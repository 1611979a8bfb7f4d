"""The fits that are compared. They have names, so that another process can repeat them."""

import time
from dataclasses import replace
from functools import cache

import numpy as np
import numpyro
from numpyro import distributions

import jaxstrat as js
from bench import case as cases
from bench import selection
from jaxstrat.data.table import Table
from jaxstrat.engine import driver
from jaxstrat.engine.estimator import Effort, checked_arrays

(TRIAL,) = cases.named(["usual_trial"])
_DISTINCT = 256  # tables in a batch; the rest repeat them, with other random numbers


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


def rate_from_frames(name, count):
    """Fits a second by `fit_many`."""
    tables = [_table(name, number % _DISTINCT) for number in range(count)]
    return count / timed(MODELS[name].fit_many, tables, progress=False)[1]


@cache
def _lowered(name, seed):
    sample = MODELS[name].read(Table(_table(name, seed)))
    plan = MODELS[name].lower(sample.schema, Effort())
    return plan.program, checked_arrays(plan, sample)


def rate_from_arrays(name, count):
    """Fits a second by the driver, from checked arrays on the host to results on the host."""
    keys = np.random.default_rng(0).integers(2**32, size=(count, 2), dtype=np.uint32)
    lowered = (_lowered(name, number % _DISTINCT) for number in range(count))
    jobs = [
        driver.Job(program, key, data) for key, (program, data) in zip(keys, lowered, strict=True)
    ]
    return count / timed(driver.run, jobs, progress=False)[1]
