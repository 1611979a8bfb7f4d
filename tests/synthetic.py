"""Synthetic trials and small helpers for the tests."""

import numpy as np
import pandas as pd

import jaxstrat as js
from jaxstrat.data.table import Table
from jaxstrat.engine.estimator import Effort, checked_arrays

SAMPLERS = ["auto", "gibbs", "hmc", "nuts"]


def trial(rows=600, seed=0, defiers=0.0):
    """The compliers' effect on `y` is 1. As a survival trial, `d` is survival."""
    generator = np.random.default_rng(seed)
    age, z = generator.normal(50, 10, rows), generator.integers(0, 2, rows)
    site = generator.choice(["north", "south", "west"], rows)
    pull = 0.03 * (age - 50) + generator.normal(size=rows)
    stratum = np.digitize(pull, [-0.7, 0.6])
    stratum[generator.uniform(size=rows) < defiers] = 3
    d = np.choose(stratum, [0, z, 1, 1 - z])
    mean = np.choose(stratum, [-3, z, 4, 2]) + 0.05 * age + 0.3 * (site == "west")
    y = mean + generator.normal(size=rows)
    cured = 0.25 * (mean - 3) + generator.normal(size=rows) > 0
    return pd.DataFrame({"z": z, "d": d, "y": y, "cured": 1 * cured, "age": age, "site": site})


def usual_model(formula="y ~ age", method="auto", assigned="z", **settings):
    return js.PrincipalStrata(
        js.noncompliance(assigned, "d"),
        js.Gaussian(formula),
        **{"exclusion": ["never", "always"], "method": method} | settings,
    )


def count_model(method="auto", assigned="assigned", **settings):
    """For tables laid out like the vitamin A trial's."""
    strata = js.noncompliance(assigned, "received", one_sided=True)
    settings = {"exclusion": ["never"], "method": method} | settings
    return js.PrincipalStrata(strata, js.Bernoulli("survived ~ 1"), **settings)


def lowered(model, table, counts=None):
    """The plan and the kernels' data."""
    sample = model.read(Table(table, counts))
    plan = model.lower(sample.schema, Effort())
    return plan, checked_arrays(plan, sample)


def everything(fit):
    return pd.concat([fit.summary(), fit.parameters()])


def assert_mean(fit, name, expected, errors=4):
    """Within a few Monte Carlo standard errors."""
    row = everything(fit).loc[[name]].iloc[0]
    assert abs(row["estimate"] - expected) < errors * row["se"] / np.sqrt(row["ess"]), name
