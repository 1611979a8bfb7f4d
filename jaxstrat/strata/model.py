"""The principal-stratification estimator."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from jaxstrat.data import formula
from jaxstrat.data.outcomes import LINKS, Outcome
from jaxstrat.data.sample import Levels, Sample, Schema
from jaxstrat.data.table import Table
from jaxstrat.engine.estimator import Effort, Estimator, checked_arrays
from jaxstrat.engine.methods import METHODS
from jaxstrat.errors import ModelError, listed, require_choice, require_number, require_whole
from jaxstrat.results.comparison import Comparison
from jaxstrat.strata.algebra import Strata
from jaxstrat.strata.derived import Definition, check_definitions, probe
from jaxstrat.strata.layout import Layout, Regression
from jaxstrat.strata.limits import Limits
from jaxstrat.strata.membership import membership_model
from jaxstrat.strata.outcomes import ByOutcome, Placed, by_outcome, place
from jaxstrat.strata.plan import StrataPlan
from jaxstrat.strata.priors import check_distribution
from jaxstrat.strata.responses import read_outcome
from jaxstrat.strata.rows import read_strata
from jaxstrat.strata.sensitivity import variants

MAX_STRATA = 32


@dataclass(frozen=True)
class PrincipalStrata(Estimator):
    """A mixture model for the effect of assignment within each principal stratum.

    Args:
        strata: Who is who, from `noncompliance`, `truncation` or `Strata`.
        outcome: A family such as `Gaussian`, or a list of them to model jointly. A later one's
            formula may use an earlier one.
        membership: The covariates that predict the stratum; by default the outcomes'.
        link: "probit" for sequential probits, or "logit" for a multinomial logit.
        sequence: The order of the probits, with nested lists or unions for a tree; by default
            a tree by intermediate. For a logit, the last stratum is the reference.
        exclusion: The strata whose outcome does not depend on assignment, for all outcomes or as
            {outcome: strata}.
        ordering: Assumed orderings of means at the average covariates, as "always > protected";
            with several outcomes, as {outcome: orderings}.
        priors: NumPyro distributions in the data's units, by parameter name; `*` is a wildcard.
        fixed: Values in the data's units, named as for `priors`. Every method holds to them.
        estimands: Further ones, by name: functions of a dict of the others and the parameters.
        whole_sample: Whether to add the estimands for all strata together.
        finite_sample: Whether to add the estimands for the sample's own units.
        method: "auto", "gibbs", "hmc", "nuts", "tempered" or "ml". The model never depends on it.
        starts: How many starts the search for modes gets; by default two for each arrangement
            of strata within the observed groups, from 8 to 64.
    """

    strata: Strata
    outcome: Outcome | Sequence[Outcome]
    _: KW_ONLY
    membership: str | None = None
    link: Literal["probit", "logit"] = "probit"
    sequence: Sequence[Any] | None = None
    exclusion: ByOutcome = ()
    ordering: ByOutcome = ()
    priors: Mapping[str, Any] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)
    estimands: Mapping[str, Definition] = field(default_factory=dict)
    whole_sample: bool = False
    finite_sample: bool = False
    method: Literal["auto", "gibbs", "hmc", "nuts", "tempered", "ml"] = "auto"
    starts: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.strata, Strata):
            raise ModelError("`strata` must come from noncompliance(), truncation() or Strata().")
        if len(self.strata.names) > MAX_STRATA:
            raise ModelError(
                f"There are {len(self.strata.names)} strata; the limit is {MAX_STRATA}."
            )
        if not self.outcomes or not all(isinstance(one, Outcome) for one in self.outcomes):
            raise ModelError(
                '`outcome` must be a family, such as jaxstrat.Gaussian("y ~ x"), or a list of them.'
            )
        require_choice("link", self.link, LINKS)
        require_choice("method", self.method, METHODS)
        if self.starts is not None:
            require_whole("starts", self.starts, 1, 1024)
        if self.sequence is not None and not isinstance(self.sequence, list | tuple):
            raise ModelError(f"`sequence` must be a list of strata, not {self.sequence!r}.")
        if self.finite_sample and self.method == "ml":
            raise ModelError('Finite-sample estimands need a sampler, not method="ml".')
        for name in ("exclusion", "ordering"):
            object.__setattr__(self, name, by_outcome(name, getattr(self, name)))
        for name in ("whole_sample", "finite_sample"):
            require_choice(f"setting of `{name}` called", getattr(self, name), (True, False))
        object.__setattr__(self, "estimands", check_definitions(self.estimands or {}))
        if not isinstance(self.priors or {}, Mapping):
            raise ModelError("`priors` must be a dict from parameters' names to distributions.")
        object.__setattr__(self, "priors", dict(self.priors or {}))
        for name, distribution in self.priors.items():
            check_distribution(name, distribution)
        if not isinstance(self.fixed or {}, Mapping):
            raise ModelError("`fixed` must be a dict from parameters' names to numbers.")
        values = {key: require_number(key, value) for key, value in (self.fixed or {}).items()}
        object.__setattr__(self, "fixed", values)
        self._check_covariates()
        # Whatever needs no data is found wrong now, not at the first fit.
        Limits(self.layout(()), {}, {})

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(self.outcome) if isinstance(self.outcome, Sequence) else (self.outcome,)

    @property
    def columns(self) -> set[str]:
        """Every column that the model reads."""
        return {*self.strata.columns, *self._responses, *_columns_in(self._terms)}

    @cached_property
    def _placed(self) -> list[Placed]:
        return place(self.strata, self.outcomes, self.exclusion, self.ordering)

    @property
    def _responses(self) -> set[str]:
        return {column for one in self.outcomes for column in one.response.columns}

    @property
    def _terms(self) -> list[formula.Term]:
        return [*(term for one in self.outcomes for term in one.terms), *self._membership_terms]

    @property
    def _membership_terms(self) -> tuple[formula.Term, ...]:
        if self.membership is not None:
            return formula.parse(self.membership, response=False).terms
        terms = {frozenset(term): term for one in self._placed for term in one.baseline_terms}
        return tuple(terms.values())

    def _check_covariates(self) -> None:
        late = _columns_in(self._terms).intersection(self.strata.columns)
        if late := late | (_columns_in(self._membership_terms) & self._responses):
            raise ModelError(
                f"Covariates must be fixed before assignment, unlike {listed(sorted(late))}. Each "
                "stratum already has its own intercept in each arm."
            )

    def layout(self, levels: Levels) -> Layout:
        regressions: list[Regression] = []
        for placed in self._placed:
            regressions.append(Regression(placed, levels, regressions))
        return Layout(
            self.strata,
            tuple(regressions),
            membership_model(self.strata, self.link, self.sequence),
            formula.Formula(None, self._membership_terms).regressors(levels),
        )

    def read(self, table: Table) -> Sample:
        columns = read_strata(self.strata, table)
        covariates, levels = formula.read_covariates(table, self._terms, done=self._responses)
        for placed in self._placed:
            covariates = read_outcome(placed, table, columns) | covariates
        sample = Sample.of(table, covariates | columns, levels)
        return (
            sample.expanded() if self.method == "gibbs" or self.finite_sample else sample.merged()
        )

    def lower(self, schema: Schema, effort: Effort) -> StrataPlan:
        return StrataPlan(self, schema, effort)

    def sensitivity(
        self,
        table: Any,
        *,
        relax: Sequence[str] | None = None,
        priors: Mapping[str, Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> Comparison:
        """Fit the model and its variants, with the `options` of `fit`.

        There is a variant without the monotonicity of each intermediate in `relax`, and one for
        each named set of `priors`. Given neither, every monotone intermediate is relaxed in turn.
        """
        models = variants(self, relax, priors)
        for model in models.values():  # a mistake in the last must not cost the time of the rest
            model.lower(model.read(Table(table, options.get("counts"))).schema, Effort())
        return Comparison({name: model.fit(table, **options) for name, model in models.items()})

    def witness(self, prepared: Iterable[Any]) -> dict[str, list[float]]:
        """Each declared function's value where everything that it reads is some fixed number."""
        count = len(list(prepared)) if self.estimands else 0
        return {f"the estimand {k!r}": [x] * count for k, x in probe(self.estimands).items()}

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
        return as_numpyro(plan.target, checked_arrays(plan, sample), plan.names.reported)


def _columns_in(terms: Iterable[formula.Term]) -> set[str]:
    return {column for term in terms for factor in term for column in factor.columns}
