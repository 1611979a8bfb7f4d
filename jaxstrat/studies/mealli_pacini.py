"""Mealli and Pacini's (2007) comparison of selection models and principal strata, sections 5 and 6.

A firm with covariate `x` gets aid `t`, and reports its log turnover `y` only if `q` is 1. Aid
raises `y` by 1 in every design. All the data are synthetic.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxstrat.data.outcomes import Gaussian
from jaxstrat.errors import require_choice
from jaxstrat.selection.model import Heckman
from jaxstrat.simulation.method import Method
from jaxstrat.simulation.run import simulate
from jaxstrat.simulation.study import Study
from jaxstrat.strata.designs import truncation
from jaxstrat.strata.model import PrincipalStrata

_NAMES = {
    "gamma": "outcome[t]",
    "rho": "rho",
    "alpha[1, RR]": "outcome[always, 1, Intercept]",
    "alpha[0, RR]": "outcome[always, 0, Intercept]",
    "Diff": "effect[always]",
}
# The mean and quartiles in the order of `_NAMES`. Table 2 prints rho's last without its sign.
_PUBLISHED: dict[str, list[Any]] = {
    "2a": [(1.03, 0.89, 1.14), (-0.13, -0.37, 0.07), (13.33, 13.17, 13.48), (12.31, 12.26, 12.37),
           (1.02, 0.85, 1.18)],
    "2b": [(1.03, 0.91, 1.11), (-0.44, -0.62, -0.34), (13.12, 12.98, 13.24), (12.03, 11.98, 12.09),
           (1.09, 0.94, 1.24)],
    "3": [(1.33, 1.20, 1.45), (-0.11, -0.33, 0.09), (12.03, 11.93, 12.10), (11.00, 10.94, 11.06),
          (1.03, 0.91, 1.13)],
    "4": [(1.51, 1.26, 1.79), None, (12.28, 12.11, 12.43), (11.00, 10.92, 11.09),
          (1.28, 1.08, 1.46)],
    "5": [(1.00, 0.79, 1.19), None, (13.27, 13.05, 13.47), (12.27, 12.14, 12.40),
          (1.00, 0.81, 1.18)],
    "6": [(1.34, 1.04, 1.60), None, (12.02, 11.92, 12.10), (11.00, 10.91, 11.09),
          (1.04, 0.90, 1.12)],
}  # fmt: skip
TITLES = {
    "2a": "selection model, rho = -0.2",
    "2b": "selection model, rho = -0.5",
    "3": "principal strata",
    "4": "principal strata, t(5) errors",
    "5": "a selection equation for each arm",
    "6": "principal strata without monotonicity",
}
Drawn = tuple[dict[str, Any], dict[str, float]]


def design(key: Any, fixed_key: Any, table: str, n: int = 1000) -> Drawn:
    """The design of a table: "2a", "2b", "3", "4", "5" or "6"."""
    require_choice("table called", table, TITLES)
    if table in ("3", "4", "6"):
        return strata_design(key, fixed_key, n, 5 if table == "4" else 0, table != "6")
    if table == "5":
        return selection_design(key, fixed_key, n, -0.2, -0.3, 0.5)
    return selection_design(key, fixed_key, n, {"2a": -0.2, "2b": -0.5}[table])


def selection_design(
    key: Any, fixed_key: Any, n: int, rho: Any, treated_rho: Any = None, treated_slope: Any = 0.82
) -> Drawn:
    """Equation 4; with a correlation and a slope of their own for the treated, equation 9."""
    x, t, key = _firms(key, fixed_key, n)
    selection_error, noise = jax.random.normal(key, (2, n))
    rho = jnp.where(t, rho if treated_rho is None else treated_rho, rho)
    q = jnp.where(t, 0.61 + treated_slope * x, -0.15 + 0.82 * x) + selection_error > 0
    return _seen(x, t, q, 12.5 + 1.5 * x + t + rho * selection_error + jnp.sqrt(1 - rho**2) * noise)


def strata_design(
    key: Any, fixed_key: Any, n: int, degrees: int = 0, monotone: bool = True
) -> Drawn:
    """Equations 5 and 6. The errors are normal, or unscaled Student's t with so many `degrees`."""
    x, t, key = _firms(key, fixed_key, n)
    stratum_key, error_key = jax.random.split(key)
    others = [0.1 + x] if monotone else [0.05 + 0.6 * x] * 2
    never, always, protected, harmed = range(4)
    stratum = jax.random.categorical(stratum_key, jnp.stack([0 * x, 0.5 + 2 * x, *others]), 0)
    error, *rest = jax.random.normal(error_key, (1 + degrees, n))
    error *= jax.lax.rsqrt(sum(one**2 for one in rest) / degrees) if degrees else 1
    q = (stratum != never) & (stratum != jnp.where(t, harmed, protected))
    intercept = jnp.select([stratum == always, stratum == protected], [11 + t, 13], 14)
    return _seen(x, t, q, intercept + 2 * x + error)


def _firms(key: Any, fixed_key: Any, n: int) -> tuple[Any, Any, Any]:
    x, (own, rest) = jax.random.normal(fixed_key, (n,)), jax.random.split(key)
    return x, jax.random.bernoulli(own, jax.nn.sigmoid(0.5 + 1.3 * x)), rest


def _seen(x: Any, t: Any, q: Any, y: Any) -> Drawn:
    return {"x": x, "t": t, "q": q, "y": jnp.where(q, y, jnp.nan)}, {"effect": 1.0}


def estimators() -> dict[str, Method]:
    """The paper's two, each with and without monotonicity."""
    selection = Heckman("y ~ x + t", "q ~ x + t")
    by_arm = Heckman("y ~ x + t", "q ~ x", by="t", shared=["outcome", "sigma"], method="two-step")
    monotone, free = (
        PrincipalStrata(
            truncation(assigned="t", observed="q", monotone=direction),
            Gaussian("y ~ x", scale="shared"),
            link="logit",
            method="ml",
        )
        for direction in ("increasing", None)
    )
    section_5, section_6 = {"table": ["2a", "2b", "3", "4"]}, {"table": ["5", "6"]}
    gamma, rho, *of_strata = _NAMES.values()
    by_selection, by_strata = {gamma: "effect"}, {of_strata[-1]: "effect"}
    return {
        "selection": Method(selection, where=section_5, targets=by_selection, record=[gamma, rho]),
        "strata": Method(monotone, where=section_5, targets=by_strata, record=of_strata),
        "selection by arm": Method(by_arm, where=section_6, targets=by_selection, record=[gamma]),
        "four strata": Method(free, where=section_6, targets=by_strata, record=of_strata),
    }


def run(replications: int = 1000, seed: int = 1, **options: Any) -> Study:
    """The whole study. `options` go to `simulate`."""
    grid = {"table": list(TITLES)}
    return simulate(
        design, grid=grid, estimators=estimators(), replications=replications, seed=seed, **options
    )


def tables(study: Study) -> pd.DataFrame:
    """Tables 2 to 6 from a study, beside the published figures."""
    found = study.performance().set_index(["table", "estimand"])
    rows = {
        (table, label): [*published, *found.loc[(table, name), ["mean", "q1", "q3", "usable"]]]
        for table, column in _PUBLISHED.items()
        for (label, name), published in zip(_NAMES.items(), column, strict=True)
        if published and (table, name) in found.index
    }
    columns = [f"paper_{name}" for name in ("mean", "q1", "q3")] + ["mean", "q1", "q3", "usable"]
    index = pd.MultiIndex.from_tuples(rows, names=["table", "parameter"])
    return pd.DataFrame(np.array(list(rows.values()), float), index, columns).astype(
        {"usable": int}
    )


def report(study: Study) -> str:
    parts = ["Mealli and Pacini (2007), on synthetic data: Monte Carlo means and quartiles"]
    for table, rows in tables(study).groupby("table"):
        text = rows.droplevel("table").to_string(float_format="{:.2f}".format, index_names=False)
        parts.append(f"Table {table}. Data from {TITLES[str(table)]}\n{text}")
    parts.append(
        "gamma is the selection model's effect and Diff that among always-responders (RR); both "
        "are truly 1.\nThe published Table 4 does not follow from its stated design."
    )
    return "\n\n".join(parts)
