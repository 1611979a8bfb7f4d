"""How users describe an outcome: its family, its formula and what its cells share."""

from jaxstrat.data.outcomes.categories import LINKS, Bernoulli, Categorical, Ranking
from jaxstrat.data.outcomes.continuous import (
    Continuous,
    Gaussian,
    LogNormal,
    StudentT,
    TruncatedLogNormal,
    TruncatedNormal,
)
from jaxstrat.data.outcomes.counts import NegativeBinomial, Poisson
from jaxstrat.data.outcomes.outcome import Outcome, Sharing

__all__ = [
    "LINKS",
    "Bernoulli",
    "Categorical",
    "Continuous",
    "Gaussian",
    "LogNormal",
    "NegativeBinomial",
    "Outcome",
    "Poisson",
    "Ranking",
    "Sharing",
    "StudentT",
    "TruncatedLogNormal",
    "TruncatedNormal",
]
