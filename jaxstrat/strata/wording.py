"""What a strata model assumes, in words."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from jaxstrat.data.formula import Regressor
from jaxstrat.strata.algebra import Strata
from jaxstrat.strata.layout import Layout, Regression

if TYPE_CHECKING:
    from jaxstrat.strata.model import PrincipalStrata


def title(settings: "PrincipalStrata") -> str:
    assigned, *intermediates = settings.strata.columns
    outcomes = " and ".join(outcome.name for outcome in settings.outcomes)
    return f"Effect of {assigned} on {outcomes}, by strata of {' and '.join(intermediates)}"


def assumptions(settings: "PrincipalStrata", layout: Layout) -> tuple[str, ...]:
    lines = list(_of_strata(settings.strata))
    for regression in layout.regressions:
        lines += _of_outcome(regression, layout.short(regression.outcome.name) or "the outcome")
    if not any(regression.cells.excluded for regression in layout.regressions):
        lines.append("No exclusion restriction.")
    gappy: list[Any] = [*settings.strata.intermediates, *settings.outcomes]
    if names := [one.name for one in gappy if one.missing]:
        lines.append(f"Blanks in {', '.join(names)} are missing at random, given what was seen.")
    covariates = _terms(layout.membership_regressors) or "no covariates"
    lines.append(f"Membership follows {layout.membership.description}, with {covariates}.")
    lines += [f"{name} is fixed at {value:g}." for name, value in settings.fixed.items()]
    if settings.method == "ml":
        return (*lines, *(["Maximum likelihood ignores the priors."] if settings.priors else []))
    stated = f", except for {', '.join(settings.priors)}" if settings.priors else ""
    return (*lines, f"Priors are the weakly informative defaults{stated}.")


def _of_strata(strata: Strata) -> Iterator[str]:
    assigned, *intermediates = strata.columns
    members = (s.name if s.name == s.label else f"{s.name} ({s.label})" for s in strata.members)
    yield f"{assigned} is as good as random given the covariates, and units do not interfere."
    yield (
        f"Every unit is one of: {', '.join(members)}. The digits give {' / '.join(intermediates)} "
        "under control, then under treatment."
    )
    for name, numbers in strata.unions.items():
        yield f"{name} stands for {', '.join(strata.names[k] for k in numbers)}."
    for column in (strata.assigned, *(item.column for item in strata.intermediates)):
        if not isinstance(column, str):
            yield f"{column[0]} counts as 1 where it is {column[1]!r}."


def _of_outcome(regression: Regression, name: str) -> Iterator[str]:
    outcome, cells, strata = regression.outcome, regression.cells, regression.cells.strata
    subject = "The outcome" if name == "the outcome" else name
    if cells.defined_if:
        yield f"{subject} exists only where {cells.defined_if} is 1."
    if cells.zero_unless:
        yield f"{subject} is 0 unless {cells.zero_unless} is 1."
    shape = f"In each stratum and arm {name} is {outcome.description}"
    if len(regression.regressors) > 1:
        shape += f", given {_terms(regression.regressors)}; slopes are {_sharing(outcome.slopes)}"
    if outcome.scale_sharing is not None:
        shape += f"; scales are {_sharing(outcome.scale_sharing)}"
    yield f"{shape}."
    if cells.excluded:
        excluded = ", ".join(strata.names[k] for k in cells.excluded)
        yield f"Exclusion: {strata.columns[0]} has no effect on {name} in {excluded}."
    for statement in regression.placed.ordering:
        yield f"At the average covariates, {name} obeys {statement}."


def _terms(regressors: tuple[Regressor, ...]) -> str:
    return ", ".join(dict.fromkeys(regressor.term for regressor in regressors[1:]))


def _sharing(sharing: Any) -> str:
    if isinstance(sharing, str):
        return sharing
    if isinstance(sharing, Mapping):
        return ", ".join(
            [*(f"{_sharing(v)} for {term}" for term, v in sharing.items()), "else shared"]
        )
    return "tied within " + " and ".join(f"({'; '.join(group)})" for group in sharing)
