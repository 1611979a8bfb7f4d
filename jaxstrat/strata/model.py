"""The principal-stratification estimator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

import numpy as np

from jaxstrat.data import formula
from jaxstrat.data.outcomes import LINKS, Outcome
from jaxstrat.data.sample import Levels, Sample, Schema
from jaxstrat.data.table import Table
from jaxstrat.engine.estimator import Effort, Estimator, checked_arrays
from jaxstrat.engine.methods import METHODS
from jaxstrat.errors import ModelError, as_texts, listed, require_choice, require_whole
from jaxstrat.strata.algebra import Strata
from jaxstrat.strata.cells import Cells
from jaxstrat.strata.layout import Layout
from jaxstrat.strata.limits import Limits
from jaxstrat.strata.membership import membership_model
from jaxstrat.strata.plan import StrataPlan
from jaxstrat.strata.priors import check_distribution
from jaxstrat.strata.rows import read_strata

MAX_STRATA = 32


@dataclass(frozen=True)
class PrincipalStrata(Estimator):
    """A mixture model for the effect of assignment within each principal stratum.

    Args:
        strata: Who is who, from `noncompliance`, `truncation` or `Strata`.
        outcome: A `Gaussian` or a `Bernoulli`.
        membership: The covariates that predict the stratum; by default the outcome's.
        link: "probit" for sequential probits, or "logit" for a multinomial logit.
        sequence: The order of the probits, with nested lists for a tree. For a logit, the last
            stratum is the reference.
        exclusion: The strata whose outcome does not depend on assignment.
        ordering: Assumed orderings of means at the average covariates, as "always > protected".
        priors: NumPyro distributions in the data's units, by parameter name; `*` is a wildcard.
        finite_sample: Whether to add the estimands for the sample's own units.
        method: "auto", "gibbs", "hmc", "nuts" or "ml". The model never depends on it.
        starts: How many starts the search for modes gets; by default two for each arrangement
            of strata within the observed groups, from 8 to 64.
    """

    strata: Strata
    outcome: Outcome
    _: KW_ONLY
    membership: str | None = None
    link: Literal["probit", "logit"] = "probit"
    sequence: Sequence[Any] | None = None
    exclusion: Sequence[str] = ()
    ordering: Sequence[str] = ()
    priors: Mapping[str, Any] = field(default_factory=dict)
    finite_sample: bool = False
    method: Literal["auto", "gibbs", "hmc", "nuts", "ml"] = "auto"
    starts: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.strata, Strata):
            raise ModelError("`strata` must come from noncompliance(), truncation() or Strata().")
        if len(self.strata.names) > MAX_STRATA:
            raise ModelError(
                f"There are {len(self.strata.names)} strata; the limit is {MAX_STRATA}."
            )
        if not isinstance(self.outcome, Outcome):
            raise ModelError('`outcome` must be one family, such as jaxstrat.Gaussian("y ~ x").')
        require_choice("link", self.link, LINKS)
        require_choice("method", self.method, METHODS)
        if self.starts is not None:
            require_whole("starts", self.starts, 1, 1024)
        if self.sequence is not None and not isinstance(self.sequence, list | tuple):
            raise ModelError(f"`sequence` must be a list of strata, not {self.sequence!r}.")
        if self.finite_sample and self.method == "ml":
            raise ModelError('Finite-sample estimands need a sampler, not method="ml".')
        for name in ("exclusion", "ordering"):
            object.__setattr__(self, name, as_texts(name, getattr(self, name)))
        require_choice("setting of `finite_sample` called", self.finite_sample, (True, False))
        if not isinstance(self.priors or {}, Mapping):
            raise ModelError("`priors` must be a dict from parameters' names to distributions.")
        object.__setattr__(self, "priors", dict(self.priors or {}))
        for name, distribution in self.priors.items():
            check_distribution(name, distribution)
        self._check_covariates()
        # Whatever needs no data is found wrong now, not at the first fit.
        Limits(self.layout(()), self.ordering, {})

    @property
    def columns(self) -> set[str]:
        """Every column that the model reads."""
        return {*self.strata.columns, *self.outcome.response.columns, *self._covariates}

    @property
    def _covariates(self) -> set[str]:
        terms = (*self.outcome.terms, *self._membership_terms)
        return {column for term in terms for factor in term for column in factor.columns}

    def _check_covariates(self) -> None:
        response = self.outcome.response.columns
        if late := self._covariates.intersection([*self.strata.columns, *response]):
            raise ModelError(
                f"Covariates must be fixed before assignment, unlike {listed(sorted(late))}. Each "
                "stratum already has its own intercept in each arm."
            )
        if both := set(response).intersection(self.strata.columns):
            raise ModelError(f"{listed(both)} cannot define the strata and be the outcome too.")

    @property
    def _membership_terms(self) -> tuple[formula.Term, ...]:
        if self.membership is None:
            return self.outcome.terms
        return formula.parse(self.membership, response=False).terms

    @property
    def _defined_if(self) -> str | None:
        return self.outcome.defined_if or self.strata.outcome_defined_if

    def layout(self, levels: Levels) -> Layout:
        return Layout(
            Cells(self.strata, self._defined_if, tuple(self.exclusion)),
            self.outcome,
            membership_model(self.strata, self.link, self.sequence),
            formula.Formula(None, self.outcome.terms).regressors(levels),
            formula.Formula(None, self._membership_terms).regressors(levels),
        )

    def read(self, table: Table) -> Sample:
        columns = read_strata(self.strata, table)
        everywhere = np.ones(len(table.labels), bool)
        defined = everywhere if self._defined_if is None else columns[self._defined_if] == 1
        covariates, levels = formula.read_covariates(
            table, self.outcome.terms + self._membership_terms
        )
        sample = Sample.of(table, self.outcome.read(table, defined) | covariates | columns, levels)
        return (
            sample.expanded() if self.method == "gibbs" or self.finite_sample else sample.merged()
        )

    def lower(self, schema: Schema, effort: Effort) -> StrataPlan:
        return StrataPlan(self, schema, effort)

    def numpyro(self, table: Any, *, counts: str | None = None) -> Callable[[], None]:
        """The same posterior, as a NumPyro model of no arguments.

        It samples one site, "coordinates", and records the population estimands and the
        parameters as deterministic sites.
        """
        from jaxstrat.strata.export import as_numpyro

        bayesian = replace(self, method="auto", finite_sample=False)
        sample = bayesian.read(Table(table, counts))
        # NumPyro works in whatever precision JAX is set to, so the rows must not limit it.
        plan = bayesian.lower(replace(sample.schema, heavy=True), Effort())
        return as_numpyro(
            plan.target, checked_arrays(plan, sample), plan.layout.names(False).reported
        )
