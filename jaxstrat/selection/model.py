"""The estimator for every selection model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from jaxstrat.data import formula
from jaxstrat.data.outcomes import Bernoulli, Gaussian
from jaxstrat.data.sample import Levels, Sample, Schema
from jaxstrat.data.table import Binary, Table, name_of
from jaxstrat.engine.estimator import Effort, Estimator
from jaxstrat.errors import ModelError, require_choice
from jaxstrat.selection.layout import ARM_LEVELS
from jaxstrat.selection.plan import CLUSTERS, SelectionPlan
from jaxstrat.selection.system import System

METHODS = ("ml", "two-step", "gibbs")


@dataclass(frozen=True)
class Heckman(Estimator):
    """A regression whose error is correlated with those of probits for who is seen or treated.

    Args:
        outcome: A formula, or a `Bernoulli` for a binary outcome.
        selection: The probit for whether the outcome is seen, as a formula or a `Bernoulli`.
            In a list, each is defined only where the one before it is 1.
        treatment: The probit for an endogenous binary treatment.
        by: A binary column whose two arms get their own parameters. It may be the treatment.
        shared: What the arms have in common all the same: "outcome", "selection", "sigma", "rho".
        method: "ml", "two-step" or "gibbs".
        search: Whether "ml" profiles rho, to find every maximum and rho's interval.
        robust: Whether standard errors are of the sandwich kind.
        cluster: A column within whose values errors may be correlated. It implies `robust`.
    """

    outcome: str | Gaussian | Bernoulli
    selection: str | Bernoulli | Sequence[str | Bernoulli] | None = None
    _: KW_ONLY
    treatment: str | Bernoulli | None = None
    by: Binary | None = None
    shared: Sequence[str] = ()
    method: Literal["ml", "two-step", "gibbs"] = "ml"
    search: bool = True
    robust: bool = False
    cluster: str | None = None

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        for name in ("search", "robust"):
            require_choice(f"setting of `{name}` called", getattr(self, name), (True, False))
        if not isinstance(self.cluster, str | None):
            raise ModelError(f"`cluster` must be a column's name, not {self.cluster!r}.")
        if not self.system.has_closed_form and self.method != "gibbs":
            raise ModelError('A binary outcome, or more than one probit, needs method="gibbs".')
        if self.method == "gibbs" and self.sandwich:
            raise ModelError('`robust` and `cluster` need method="ml" or "two-step".')
        if self.method != "ml" and not self.search:
            raise ModelError('`search` applies only to method="ml".')

    @cached_property
    def system(self) -> System:
        return System.of(self.outcome, self.selection, self.treatment, self.by, self.shared)

    @property
    def sandwich(self) -> bool:
        return self.robust or self.cluster is not None

    @property
    def columns(self) -> set[str]:
        """Every column that the model reads."""
        used = ({*one.family.response.columns, *one.covariates} for one in self.system.equations)
        return {name for name in (self.system.arm, self.cluster) if name}.union(*used)

    def read(self, table: Table) -> Sample:
        """Each equation's columns are read only in the rows where it is defined."""
        system, columns, defined = self.system, {}, np.ones(len(table.counts), bool)
        if system.by is not None and system.treatment is None:
            columns[name_of(system.by)] = table.binary(system.by)
        needs, passed, xp = [], 0, table.counts.__array_namespace__()
        for equation in (*system.probits, system.outcome):
            columns = equation.family.read(table, defined) | columns
            # The effect is an average over everyone's covariates.
            everyone = equation is system.outcome and system.has_effect
            needs.append((0 if everyone else passed, equation, defined | everyone))
            if equation.role == "selection":
                with np.errstate(all="ignore"):
                    defined = defined & (equation.family.response.evaluate(columns, xp) == 1)
                passed += 1
        levels: Levels = ()
        for _, equation, where in sorted(needs, key=lambda need: need[0]):
            covariates, found = formula.read_covariates(
                table, equation.family.terms, where, columns
            )
            columns, levels = columns | covariates, levels + found
        if isinstance(system.arm_column, tuple):
            levels += ((ARM_LEVELS, table.categories(*system.arm_column)[1]),)
        if self.cluster is not None:
            columns[CLUSTERS] = table.groups(self.cluster)
        sample = Sample.of(table, columns, levels)
        return sample.expanded() if self.method == "gibbs" else sample

    def lower(self, schema: Schema, effort: Effort) -> SelectionPlan:
        return SelectionPlan(self, schema, effort)
