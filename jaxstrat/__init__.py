"""Causal inference when the units observed are not the units asked about."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxstrat.errors import ConvergenceWarning, DataError, ModelError

if TYPE_CHECKING:
    from jaxstrat import datasets
    from jaxstrat.custom.design import NumPyroDesign
    from jaxstrat.custom.model import NumPyroModel
    from jaxstrat.data.files import read_table
    from jaxstrat.data.outcomes import (
        Bernoulli,
        Categorical,
        Gaussian,
        LogNormal,
        NegativeBinomial,
        Poisson,
        Ranking,
        StudentT,
        TruncatedLogNormal,
        TruncatedNormal,
    )
    from jaxstrat.discontinuity.balance import WindowBalance
    from jaxstrat.discontinuity.randomisation import RandomisationTest
    from jaxstrat.discontinuity.window import window
    from jaxstrat.results.comparison import Comparison
    from jaxstrat.results.fit import Fit
    from jaxstrat.saved import load
    from jaxstrat.selection.model import Heckman
    from jaxstrat.simulation.method import Method
    from jaxstrat.simulation.rows import Rows
    from jaxstrat.simulation.run import simulate
    from jaxstrat.simulation.study import Study
    from jaxstrat.strata.algebra import Intermediate, Strata
    from jaxstrat.strata.designs import noncompliance, truncation
    from jaxstrat.strata.model import PrincipalStrata

__version__ = "0.1.0.dev0"

__all__ = [
    "Bernoulli",
    "Categorical",
    "Comparison",
    "ConvergenceWarning",
    "DataError",
    "Fit",
    "Gaussian",
    "Heckman",
    "Intermediate",
    "LogNormal",
    "Method",
    "ModelError",
    "NegativeBinomial",
    "NumPyroDesign",
    "NumPyroModel",
    "Poisson",
    "PrincipalStrata",
    "RandomisationTest",
    "Ranking",
    "Rows",
    "Strata",
    "StudentT",
    "Study",
    "TruncatedLogNormal",
    "TruncatedNormal",
    "WindowBalance",
    "datasets",
    "load",
    "noncompliance",
    "read_table",
    "simulate",
    "truncation",
    "window",
]

# Names load on first use, so that `jaxstrat --help` need not wait for JAX and pandas.
_HOMES = {
    "custom.design": ["NumPyroDesign"],
    "custom.model": ["NumPyroModel"],
    "data.files": ["read_table"],
    "discontinuity.balance": ["WindowBalance"],
    "discontinuity.randomisation": ["RandomisationTest"],
    "discontinuity.window": ["window"],
    "results.comparison": ["Comparison"],
    "results.fit": ["Fit"],
    "saved": ["load"],
    "selection.model": ["Heckman"],
    "simulation.method": ["Method"],
    "simulation.rows": ["Rows"],
    "simulation.run": ["simulate"],
    "simulation.study": ["Study"],
    "strata.algebra": ["Intermediate", "Strata"],
    "strata.designs": ["noncompliance", "truncation"],
    "strata.model": ["PrincipalStrata"],
    "data.outcomes": [
        "Bernoulli",
        "Categorical",
        "Gaussian",
        "LogNormal",
        "NegativeBinomial",
        "Poisson",
        "Ranking",
        "StudentT",
        "TruncatedLogNormal",
        "TruncatedNormal",
    ],
}


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("jaxstrat.datasets")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"jaxstrat.{home}"), name)
    raise AttributeError(f"module 'jaxstrat' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
