"""What a strata model assumes, and what a reader should be told, in words."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat.data.formula import Regressor
from jaxstrat.data.sample import Sample
from jaxstrat.errors import listed
from jaxstrat.strata.layout import Layout
from jaxstrat_kernels.strata.model import Data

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


def warnings(
    settings: "PrincipalStrata", layout: Layout, data: Data, vectors: np.ndarray, sample: Sample
) -> tuple[str, ...]:
    """`vectors` are draws on the standardised scale."""
    strata, lines = settings.strata, []
    for group, allowed in strata.groups.items():
        values = zip(strata.columns, f"{group.arm}{group.values}", strict=True)
        if not np.all([sample.columns[c] == int(v) for c, v in values if v != "*"], 0).any():
            lines.append(
                f"No unit has {strata.describe(group)}. If none can, rule out "
                f"{listed(strata.names[k] for k in allowed)} by `one_sided`, `monotone` or `drop`."
            )
    if np.linalg.matrix_rank(strata.table().to_numpy(float)) < len(strata.names):
        lines.append(
            "The observed groups alone do not identify the shares of these strata, so the answer "
            "leans on the outcome's distribution and the covariates."
        )
    if settings.method != "ml":
        coefficients, prior = vectors[:, : layout.model.first_scale], data.prior
        wide = coefficients.std(0) > 0.6 * prior.sd
        far = np.abs(coefficients.mean(0) - prior.mean) > 4 * prior.sd
        held = np.flatnonzero((wide | far) & prior.is_default[: len(wide)])
        if len(held):
            names = listed((layout.parameter_names[k] for k in held), 4)
            lines.append(
                f"The default prior holds up {names}: the data say little there, or a covariate "
                "separates a binary response. Try other priors."
            )
    return tuple(lines)
