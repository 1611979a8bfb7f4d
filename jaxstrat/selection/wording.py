"""A selection model in words."""

from typing import TYPE_CHECKING

from jaxstrat.data.outcomes import Bernoulli
from jaxstrat.selection.system import Equation, System

if TYPE_CHECKING:
    from jaxstrat.selection.model import Heckman


def title(system: System) -> str:
    parts = [f"Selection model for {system.outcome.name}"]
    if system.selections:
        parts.append("seen where " + " and ".join(f"{one.name} is 1" for one in system.selections))
    if system.treatment:
        parts.append(f"with {system.arm} endogenous")
    return ", ".join(parts)


def assumptions(settings: "Heckman") -> tuple[str, ...]:
    system = settings.system
    lines = [_equation(one) for one in system.equations]
    lines.append("The equations' errors are jointly normal, and independent of the covariates.")
    lines += [_instruments(system, probit) for probit in system.probits]
    if system.by is not None:
        level = "" if isinstance(system.by, str) else f" (1 means {system.by[1]!r})"
        common = f", except for: {', '.join(system.shared)}" if system.shared else ""
        lines.append(f"Each arm of {system.arm}{level} has its own parameters{common}.")
    if system.has_effect:
        lines.append(f"The effect is that of {system.arm}, averaged over all units, seen or not.")
    if settings.cluster is not None:
        lines.append(f"Standard errors are robust, and clustered by {settings.cluster}.")
    elif settings.robust:
        lines.append("Standard errors are robust.")
    if not settings.search:
        lines.append("There was one start, so a higher maximum may exist.")
    if settings.method == "gibbs":
        lines.append("Priors are the weakly informative defaults.")
    return tuple(lines)


def warnings(system: System) -> tuple[str, ...]:
    if system.treatment is None or system.has_effect:
        return ()
    return (
        f"The outcome's formula lacks {system.arm}, so the model assumes that it has no effect, "
        "and rho takes up any that there is. Add it to the formula, or give it as `by`.",
    )


def _equation(equation: Equation) -> str:
    family = equation.family
    terms = ", ".join(":".join(factor.text for factor in term) for term in family.terms)
    link = "follows a probit on" if isinstance(family, Bernoulli) else "is linear in"
    event = getattr(family, "event", None)
    meaning = "" if event is None else f" (1 means {event!r})"
    return f"{equation.name}{meaning} {link} {terms or 'a constant'}."


def _instruments(system: System, probit: Equation) -> str:
    if excluded := sorted(probit.covariates - system.outcome.covariates):
        return (
            f"Exclusion: {probit.name} depends on {', '.join(excluded)}, and the outcome does not."
        )
    return (
        f"No covariate of {probit.name} is excluded from the outcome, so the correction rests on "
        "normality alone."
    )
