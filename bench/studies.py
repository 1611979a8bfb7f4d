"""The Monte Carlo studies that are timed. All their data are synthetic."""

import time
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxstrat as js
from bench import case as cases
from jaxstrat.simulation import schedule
from jaxstrat.studies import mealli_pacini

(TRIAL,) = cases.named(["usual_trial"])
_SLOPES = np.random.default_rng(1).normal(size=(3, TRIAL.covariates)) / np.sqrt(TRIAL.covariates)


def trial(key, n):
    """Noncompliance with both exclusion restrictions, like `TRIAL`'s own table."""
    *own, shared, z, a, b, c = jax.random.normal(key, (TRIAL.covariates + 5, n))
    x = jnp.stack(own) + 0.5 * shared
    first, second, index = 0.4 * _SLOPES @ x + jnp.stack([a, b, c])
    stratum = jnp.where(first < -0.7, 0, jnp.where(second < 0.4, 1, 2))
    y = jnp.array([-1, 0, 1.2])[stratum] + 0.5 * (stratum == 1) * (z > 0) + index
    columns = {"z": z > 0, "d": jnp.where(stratum == 1, z > 0, stratum == 2), "y": y}
    return columns | {f"x{k}": values for k, values in enumerate(x)}, {"effect[complier]": 0.5}


def normal_sample(key, n):
    return {"y": jax.random.normal(key, (n,))}, {"mean": 0.0}


def sample_mean(data):
    y = data["y"]
    return {"mean": (y.mean(), y.std(ddof=1) / np.sqrt(len(y)))}


def _of_paper(name, table, **changes):
    method = mealli_pacini.estimators()[name]
    method = replace(method, estimator=replace(method.estimator, **changes))
    return mealli_pacini.design, {"table": table}, method


STUDIES = {
    "mean": (normal_sample, {"n": 100}, sample_mean),
    "heckman-ml": _of_paper("selection", "2b"),
    "heckman-one-start": _of_paper("selection", "2b", search=False),
    "strata-ml": _of_paper("strata", "2b"),
    "four-strata-ml": _of_paper("four strata", "6"),
    "strata-auto": (trial, {"n": TRIAL.rows}, TRIAL.model()),
}


class Timed(NamedTuple):
    study: js.Study
    seconds: float
    cpu_seconds: float


def run(name, replications, seed=1, **changes):
    """Time drawing, fitting and storing. A second call of the same size has the code ready."""
    design, grid, estimator = STUDIES[name]
    clocks, work_off = [], schedule.work_off

    def timed(*arguments):
        clocks.append((time.perf_counter(), time.process_time()))
        work_off(*arguments)
        clocks.append((time.perf_counter(), time.process_time()))

    options = {"replications": replications, "seed": seed, "progress": False}
    with mock.patch.object(schedule, "work_off", timed):
        study = js.simulate(design, grid=grid | changes, estimators={name: estimator}, **options)
    return Timed(study, *np.diff(clocks, axis=0)[0])
