"""A model's outcomes: where each exists, what is assumed of it, and which it depends on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxstrat.data.expression import Expression
from jaxstrat.data.formula import Term
from jaxstrat.data.outcomes import Categorical, LogNormal, NegativeBinomial, Outcome, StudentT
from jaxstrat.data.outcomes.counts import Count
from jaxstrat.errors import ModelError, as_texts, listed, require_choice
from jaxstrat.strata.algebra import Strata
from jaxstrat.strata.cells import Cells

ByOutcome = Sequence[str] | Mapping[str, Sequence[str]]
MAX_ANCESTORS = 2  # each multiplies the work of an estimand by about 30


@dataclass(frozen=True, eq=False)
class Placed:
    """An outcome among the strata."""

    outcome: Outcome
    cells: Cells
    ordering: tuple[str, ...]
    parents: Mapping[Expression, "Placed"]  # earlier outcomes, by the factor that stands for each

    @property
    def baseline_terms(self) -> list[Term]:
        return [term for term in self.outcome.terms if self.parents.keys().isdisjoint(term)]

    @property
    def ancestors(self) -> set["Placed"]:
        return {one for parent in self.parents.values() for one in (parent, *parent.ancestors)}


def by_outcome(what: str, value: Any) -> ByOutcome:
    if isinstance(value, Mapping):
        return {name: as_texts(what, own) for name, own in value.items()}
    return as_texts(what, value)


def place(
    strata: Strata, outcomes: Sequence[Outcome], exclusion: ByOutcome, ordering: ByOutcome
) -> list[Placed]:
    names = [outcome.name for outcome in outcomes]
    read = [column for outcome in outcomes for column in outcome.response.columns]
    if both := set(read).intersection(strata.columns):
        raise ModelError(f"{listed(both)} cannot define the strata and be the outcome too.")
    if twice := {column for column in read if read.count(column) > 1}:
        raise ModelError(f"{listed(twice)} cannot be the response of more than one outcome.")
    if not isinstance(ordering, Mapping):
        if ordering and len(names) > 1:
            raise ModelError(f"Give `ordering` by outcome, as {{{names[0]!r}: {list(ordering)}}}.")
        ordering = {names[0]: ordering}
    for name in (*ordering, *(exclusion if isinstance(exclusion, Mapping) else ())):
        require_choice("outcome", name, names)

    every = {outcome.name: _cells(strata, outcome) for outcome in outcomes}
    placed: list[Placed] = []
    for outcome, cells in zip(outcomes, _with_exclusion(every, exclusion), strict=True):
        if not cells.pairs:
            raise ModelError(f"{outcome.name!r} exists in none of the strata that remain.")
        statements = tuple(ordering.get(outcome.name, ()))
        if statements and isinstance(outcome, Categorical):
            raise ModelError(f"{outcome.name!r} is categorical, so it has no means to order.")
        placed.append(Placed(outcome, cells, statements, _parents(outcome, placed, read)))
        _check_dependence(placed[-1])
    return placed


def _cells(strata: Strata, outcome: Outcome) -> Cells:
    """`truncation` implies `defined_if`, unless the user counts the dead as zeros."""
    implied = (
        None if outcome.zero_unless == strata.outcome_defined_if else strata.outcome_defined_if
    )
    return Cells(strata, outcome.defined_if or implied, outcome.zero_unless)


def _with_exclusion(every: Mapping[str, Cells], exclusion: ByOutcome) -> list[Cells]:
    """A plain list applies to each outcome that the stratum has in both arms."""
    excluded: dict[str, set[int]] = {name: set() for name in every}
    stated = exclusion if isinstance(exclusion, Mapping) else {"": exclusion}
    strata = next(iter(every.values())).strata
    for key, who in ((key, who) for key, names in stated.items() for who in names):
        meant = {key: every[key]} if key else every
        for stratum in strata.numbers(who):
            if not any(cells.is_alike_in_both_arms(stratum) for cells in meant.values()):
                raise ModelError(
                    f"Stratum {strata.names[stratum]!r} lacks {repr(key) if key else 'an outcome'} "
                    "in at least one arm, or has a structural zero in only one, so an exclusion "
                    "restriction has no meaning for it."
                )
            for name, cells in meant.items():
                if {(stratum, 0), (stratum, 1)} <= set(cells.pairs):
                    excluded[name].add(stratum)
    return [replace(cells, excluded=tuple(sorted(excluded[name]))) for name, cells in every.items()]


def _parents(outcome: Outcome, earlier: list[Placed], read: list[str]) -> dict[Expression, Placed]:
    parents = {}
    for term in outcome.terms:
        late = [factor for factor in term if set(factor.columns).intersection(read)]
        for factor in late:
            parent = next((one for one in earlier if one.outcome.enters_as(factor)), None)
            if parent is None or len(late) > 1:
                raise ModelError(
                    f"{outcome.formula!r} cannot use {factor.text!r}. Covariates must be fixed "
                    "before assignment. An outcome listed earlier may enter too, unless it is "
                    "categorical: just as its own formula has it, or if it is log-normal as "
                    "log(name), and in products only with covariates."
                )
            parents[factor] = parent
    return parents


def _check_dependence(child: Placed) -> None:
    name, strata = child.outcome.name, child.cells.strata
    if len(child.ancestors) > MAX_ANCESTORS:
        raise ModelError(
            f"{name!r} may depend on at most {MAX_ANCESTORS} outcomes, directly or not."
        )
    for parent in child.parents.values():
        other = parent.outcome.name
        if not set(child.cells.pairs) <= set(parent.cells.pairs):
            raise ModelError(
                f"{name!r} depends on {other!r}, but exists where that is undefined or fixed at 0. "
                "Give it the same `defined_if` or `zero_unless`."
            )
        if loose := sorted(set(child.cells.excluded) - set(parent.cells.excluded)):
            raise ModelError(
                f"{name!r} depends on {other!r}, so exclusion in {strata.called(loose)} cannot "
                f"hold for it unless it holds for {other!r} too."
            )
    outcome = child.outcome
    capped = getattr(outcome, "upper", math.inf) < math.inf
    if isinstance(outcome, Count | LogNormal) and not capped:
        for one in child.ancestors:
            if isinstance(one.outcome, StudentT | NegativeBinomial):
                raise ModelError(
                    f"{name!r} has a log link and depends on {one.outcome.name!r}, whose tail is "
                    "so long that it may have no mean. Reverse their order and the dependence."
                )
