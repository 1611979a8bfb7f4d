"""A selection model's equations, and the rules that they must keep."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from jaxstrat.data import formula
from jaxstrat.data.outcomes import Bernoulli, Gaussian
from jaxstrat.data.table import Binary, as_binary, name_of
from jaxstrat.errors import ModelError, as_texts, listed, require_choice
from jaxstrat_kernels.selection.joint import MAX_PROBITS

PARTS = ("outcome", "selection", "sigma", "rho")
Role = Literal["outcome", "treatment", "selection"]


@dataclass(frozen=True)
class Equation:
    role: Role
    family: Gaussian | Bernoulli  # with the formula
    arms: tuple[int | None, ...]  # that have their own coefficients; None stands for both

    @classmethod
    def of(cls, role: Role, given: Any, separate: bool) -> "Equation":
        if isinstance(given, str):
            given = Gaussian(given) if role == "outcome" else Bernoulli(given)
        if role != "outcome" and not isinstance(given, Bernoulli):
            raise ModelError(f"`{role}` must be a formula or a Bernoulli, not {given!r}.")
        if type(given) not in (Gaussian, Bernoulli):
            raise ModelError(f"`outcome` must be a formula, Gaussian or Bernoulli, not {given!r}.")
        event = {"event": given.event} if isinstance(given, Bernoulli) else {}
        if given != type(given)(given.formula, **event):
            raise ModelError(
                f"In a selection model, {given.formula!r} takes no option but `event`: its link "
                "is the probit, and `by` and `shared` say what the arms have in common."
            )
        return cls(role, given, (0, 1) if separate else (None,))

    @cached_property
    def name(self) -> str:
        return self.family.response.text

    @cached_property
    def covariates(self) -> frozenset[str]:
        return frozenset(c for term in self.family.terms for factor in term for c in factor.columns)

    @property
    def formula(self) -> formula.Formula:
        return formula.parse(self.family.formula, response=True)


@dataclass(frozen=True)
class System:
    """The outcome's equation, and then the probits in the order in which a unit meets them."""

    equations: tuple[Equation, ...]
    by: Binary | None
    shared: tuple[str, ...]

    @classmethod
    def of(cls, outcome: Any, selection: Any, treatment: Any, by: Any, shared: Any) -> "System":
        by, shared = None if by is None else as_binary(by, "`by`"), as_texts("shared", shared)
        for part in shared:
            require_choice("part to share called", part, PARTS)
        if shared and by is None:
            raise ModelError("`shared` says what the arms have in common, so it needs `by`.")
        several = isinstance(selection, Sequence) and not isinstance(selection, str)
        given: list[tuple[Role, Any]] = [("outcome", outcome)]
        given += [] if treatment is None else [("treatment", treatment)]
        given += [("selection", one) for one in (selection if several else [selection]) if one]
        separate = () if by is None else {"outcome", "selection"}.difference(shared)
        system = cls(
            tuple(Equation.of(role, one, role in separate) for role, one in given), by, shared
        )
        system._check_size()
        system._check_columns()
        system._check_arms()
        return system

    @property
    def outcome(self) -> Equation:
        return self.equations[0]

    @property
    def probits(self) -> tuple[Equation, ...]:
        return self.equations[1:]

    @property
    def treatment(self) -> Equation | None:
        return self.probits[0] if self.probits[0].role == "treatment" else None

    @property
    def selections(self) -> list[Equation]:
        return [equation for equation in self.probits if equation.role == "selection"]

    @property
    def is_binary(self) -> bool:
        return isinstance(self.outcome.family, Bernoulli)

    @property
    def has_closed_form(self) -> bool:
        """Whether the likelihood needs no integral beyond the normal's own."""
        return len(self.probits) == 1 and not self.is_binary

    @cached_property
    def arm(self) -> str | None:
        """The column that says which arm a unit is in."""
        return self.treatment.name if self.treatment else self.by and name_of(self.by)

    @property
    def arm_column(self) -> Binary | None:
        """`arm`, with the level that means 1 if that is named."""
        if self.treatment is None:
            return self.by
        event = getattr(self.treatment.family, "event", None)
        return self.treatment.name if event is None else (self.treatment.name, event)

    @cached_property
    def has_effect(self) -> bool:
        return len(self.outcome.arms) > 1 or self.arm in self.outcome.covariates

    def arms_of(self, part: str) -> tuple[int | None, ...]:
        return (None,) if self.by is None or part in self.shared else (0, 1)

    def _check_size(self) -> None:
        if not self.probits:
            raise ModelError("A selection model needs `selection`, `treatment` or both.")
        if len(self.probits) + self.is_binary > MAX_PROBITS:
            raise ModelError(f"A selection model may have at most {MAX_PROBITS} binary equations.")

    def _check_columns(self) -> None:
        names = [equation.name for equation in self.equations]
        if len(set(names)) < len(names):
            raise ModelError(
                f"Each equation needs its own response, but these are {listed(names)}."
            )
        if self.treatment and not self.treatment.family.response.is_column:
            raise ModelError(f"The treatment must be a column, not {self.treatment.name!r}.")
        late = {c for one in (self.outcome, *self.selections) for c in one.family.response.columns}
        for equation in self.equations:
            own = equation.family.response.columns
            if bad := equation.covariates & late.union(own):
                raise ModelError(
                    f"{listed(sorted(bad))} cannot be a covariate in {equation.family.formula!r}. "
                    "The only response that may is a `treatment`, in the other equations."
                )
        if self.arm in late:
            raise ModelError(
                f"{self.arm!r} cannot define the arms and also be the outcome or a selection. For "
                "a switching regression, give its equation as `treatment`."
            )

    def _check_arms(self) -> None:
        if self.treatment and self.by not in (None, self.arm):
            raise ModelError(f"With an endogenous treatment, `by` can only be {self.arm!r}.")
        if "rho" in self.shared and "sigma" not in self.shared and not self.is_binary:
            raise ModelError('Arms that share "rho" must also share "sigma".')
        for equation in self.equations:
            factors = [factor for term in equation.family.terms for factor in term]
            if len(equation.arms) > 1 and self.arm in equation.covariates:
                raise ModelError(
                    f"Each arm has its own coefficients in {equation.family.formula!r}, so leave "
                    f"{self.arm!r} out of it, or add {equation.role!r} to `shared`."
                )
            if any(factor.is_categorical and self.arm in factor.columns for factor in factors):
                raise ModelError(f"{self.arm!r} is already read as 0 and 1. Write it without C().")
