"""What a strata model assumes, in words."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxstrat.data.formula import Regressor
from jaxstrat.strata.layout import Layout

if TYPE_CHECKING:
    from jaxstrat.strata.model import PrincipalStrata


def title(settings: "PrincipalStrata") -> str:
    assigned, *intermediates = settings.strata.columns
    outcome, by = settings.outcome.response.text, " and ".join(intermediates)
    return f"Effect of {assigned} on {outcome}, by strata of {by}"


def assumptions(settings: "PrincipalStrata", layout: Layout) -> tuple[str, ...]:
    strata, outcome = settings.strata, settings.outcome
    assigned, *intermediates = strata.columns
    members = (s.name if s.name == s.label else f"{s.name} ({s.label})" for s in strata.members)
    lines = [
        f"{assigned} is as good as random given the covariates, and units do not interfere.",
        f"Every unit is one of: {', '.join(members)}. The digits give {' / '.join(intermediates)} "
        "under control, then under treatment.",
    ]
    for column in (strata.assigned, *(item.column for item in strata.intermediates)):
        if not isinstance(column, str):
            lines.append(f"{column[0]} counts as 1 where it is {column[1]!r}.")
    if layout.cells.defined_if:
        lines.append(f"The outcome exists only where {layout.cells.defined_if} is 1.")
    if settings.exclusion:
        lines.append(f"Exclusion: {assigned} has no effect in {', '.join(settings.exclusion)}.")
    else:
        lines.append("No exclusion restriction.")
    lines += [f"At the average covariates, the means obey {text}." for text in settings.ordering]

    shape = f"In each stratum and arm the outcome is {outcome.description}"
    if len(layout.outcome_regressors) > 1:
        shape += (
            f", given {_terms(layout.outcome_regressors)}; slopes are {_sharing(outcome.slopes)}"
        )
    if outcome.scale_sharing is not None:
        shape += f"; scales are {_sharing(outcome.scale_sharing)}"
    lines.append(f"{shape}.")
    covariates = _terms(layout.membership_regressors) or "no covariates"
    lines.append(f"Membership follows {layout.membership.description}, with {covariates}.")
    if settings.method == "ml":
        return (*lines, *(["Maximum likelihood ignores the priors."] if settings.priors else []))
    stated = f", except for {', '.join(settings.priors)}" if settings.priors else ""
    return (*lines, f"Priors are the weakly informative defaults{stated}.")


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
