"""A nested model with two outcomes and gaps, written out in SciPy from the manual."""

import numpy as np
import pandas as pd
from numpyro.distributions import LogNormal, Normal
from scipy import stats

import jaxstrat as js

LABELS = ["00/**", "01/*0", "01/*1", "11/00", "11/01", "11/11"]
CELLS = [("01/*1", 1), ("11/01", 1), ("11/11", 0), ("11/11", 1)]
LOWER, UPPER = 0.5, 4.0
# Normal priors on the parameters, or on the log of the scale, as (mean, sd).
PRIORS = {
    **{
        f"membership[{node}, {term}]": (mean * (term == "Intercept"), 0.3)
        for node, mean in {
            "00/**": -1,
            "new": -0.7,
            "01/*0": 0,
            "11/00": -0.8,
            "11/01": -0.5,
        }.items()
        for term in ("Intercept", "x")
    },
    **{
        f"outcome[{outcome}, {cell}, Intercept]": (mean, 0.4)
        for outcome, mean in {"credits": 1.2, "grade": 0.0}.items()
        for cell in ("01/*1, 1", "11/01, 1", "11/11, 0", "11/11, 1")
    },
    "outcome[credits, x]": (0, 0.2),
    "outcome[grade, credits]": (0.03, 0.02),
    "outcome[grade, credits:x]": (0, 0.02),
    "sigma[grade]": (-1, 0.2),
}


def model(missing="at random", **settings):
    intermediates = [
        js.Intermediate("enrolled", "increasing", missing=missing),
        js.Intermediate("active", defined_if="enrolled", missing=missing),
    ]
    strata = js.Strata("z", intermediates).restrict("active", "increasing", within="11/??")
    gates = {"defined_if": "enrolled", "zero_unless": "active", "missing": missing}
    grade = {"lower": LOWER, "upper": UPPER, "scale": "shared", "missing": missing}
    priors = {k: (LogNormal if "sigma" in k else Normal)(*law) for k, law in PRIORS.items()}
    return js.PrincipalStrata(
        strata.union("new", "01/??").union("anyway", "11/??"),
        [
            js.Poisson("credits ~ x", origin=6, step=3, **gates),
            js.TruncatedLogNormal("grade ~ credits + credits:x", defined_if="active", **grade),
        ],
        **{"priors": priors, "whole_sample": True} | settings,
    )


def draw_parameters(generator):
    values = {name: generator.normal(*law) for name, law in PRIORS.items()}
    return values | {"sigma[grade]": np.exp(values["sigma[grade]"])}


def shares(p, x):
    never, new, idle, none, helped = (
        stats.norm.cdf(p[f"membership[{node}, Intercept]"] + p[f"membership[{node}, x]"] * x)
        for node in ("00/**", "new", "01/*0", "11/00", "11/01")
    )
    joins, anyway = (1 - never) * new, (1 - never) * (1 - new)
    active = anyway * (1 - none)
    parts = never, joins * idle, joins * (1 - idle), anyway * none, active * helped
    return dict(zip(LABELS, [*parts, active * (1 - helped)], strict=True))


def count_law(p, label, arm, x):
    index = p[f"outcome[credits, {label}, {arm}, Intercept]"] + p["outcome[credits, x]"] * x
    return stats.poisson(np.exp(index))


def log_grade_law(p, label, arm, x, credits):
    slope = p["outcome[grade, credits]"] + p["outcome[grade, credits:x]"] * x
    centre, sd = (
        p[f"outcome[grade, {label}, {arm}, Intercept]"] + slope * credits,
        p["sigma[grade]"],
    )
    return stats.truncnorm((np.log(LOWER) - centre) / sd, (np.log(UPPER) - centre) / sd, centre, sd)


def simulate(p, generator, rows, gaps=0.06):
    """A table, and the truth for its own units."""
    x, z = np.linspace(-1, 1, rows), np.arange(rows) % 2
    cumulative = np.cumsum(list(shares(p, x).values()), 0)
    stratum = np.array(LABELS)[np.sum(cumulative < generator.uniform(size=rows), 0)]
    credits, grade = np.zeros((2, rows)), np.full((2, rows), np.nan)
    for label, arm in CELLS:
        k = 6 + 3 * count_law(p, label, arm, x).rvs(random_state=generator)
        g = np.exp(log_grade_law(p, label, arm, x, k).rvs(random_state=generator))
        credits[arm, stratum == label], grade[arm, stratum == label] = np.array([k, g])[
            :, stratum == label
        ]
    enrolled, active = (
        np.array([label[first + arm] == "1" for label, arm in zip(stratum, z, strict=True)])
        for first in (0, 3)
    )
    table = pd.DataFrame({"z": z, "x": x, "enrolled": 1.0 * enrolled, "active": 1.0 * active})
    table = table.assign(credits=np.choose(z, credits), grade=np.choose(z, grade))
    # Each blank takes with it whatever depends on it, and is likelier at a high x.
    for first in range(2, 6):
        table.iloc[generator.uniform(size=rows) < gaps * (1 + x), first:] = np.nan
    anyway = np.char.startswith(stratum, "11")
    truth = {
        "sample_effect[credits, anyway]": np.diff(credits, axis=0)[0, anyway].mean(),
        "sample_effect[grade, 11/11]": np.diff(grade, axis=0)[0, stratum == "11/11"].mean(),
        "sample_share[01/*1]": np.mean(stratum == "01/*1"),
    }
    return table, truth


def loglik(p, table):
    x, likelihood = table["x"].to_numpy(), 0
    for label, share in shares(p, x).items():
        for arm in (0, 1):
            term = share * (table["z"] == arm)
            for column, value in {"enrolled": label[arm], "active": label[3 + arm]}.items():
                term *= 1 if value == "*" else table[column].isna() | (table[column] == int(value))
            if (label, arm) in CELLS:
                count = count_law(p, label, arm, x).pmf((table["credits"] - 6) / 3)
                law = log_grade_law(p, label, arm, x, table["credits"].fillna(6))
                grade = law.pdf(np.log(table["grade"])) / table["grade"]
                term *= np.nan_to_num(count, nan=1) * np.nan_to_num(grade, nan=1)
            likelihood += term
    return np.log(likelihood).sum()


def estimands(p, x):
    """By brute force: every count, and a fine grid of grades."""
    share, counts = shares(p, x), np.arange(60)[:, None]
    points, weights = np.polynomial.legendre.leggauss(40)
    half = np.log(UPPER / LOWER) / 2
    logs = (np.log(LOWER) + half * (1 + points))[:, None, None]
    total = {}
    for label, arm in CELLS:
        law = count_law(p, label, arm, x)
        density = log_grade_law(p, label, arm, x, 6 + 3 * counts).pdf(logs)
        grade = np.tensordot(half * weights, np.exp(logs) * density, 1)
        total["credits", label, arm] = share[label] @ (6 + 3 * law.mean())
        total["grade", label, arm] = share[label] @ np.sum(law.pmf(counts) * grade, 0)
    size = {label: values.sum() for label, values in share.items()}
    anyway = size["11/00"] + size["11/01"] + size["11/11"]
    gain = {k: total[k, "11/11", 1] - total[k, "11/11", 0] for k in ("credits", "grade")}
    return {
        "share[anyway]": anyway / len(x),
        "share[11/01 | anyway]": size["11/01"] / anyway,
        "effect[enrolled, all]": (size["01/*0"] + size["01/*1"]) / len(x),
        "effect[active, anyway]": size["11/01"] / anyway,
        "effect[credits, anyway]": (gain["credits"] + total["credits", "11/01", 1]) / anyway,
        "mean[credits, new, 1]": total["credits", "01/*1", 1] / (size["01/*0"] + size["01/*1"]),
        "mean[grade, 01/*1, 1]": total["grade", "01/*1", 1] / size["01/*1"],
        "effect[grade, 11/11]": gain["grade"] / size["11/11"],
    }
