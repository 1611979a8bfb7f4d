"""One equation's columns, checked and put on the kernels' scale."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxstrat.data.checks import Refuse, require_finite
from jaxstrat.data.design import evaluate, standardise
from jaxstrat.data.outcomes import Bernoulli
from jaxstrat.selection.layout import Layout
from jaxstrat.selection.system import Equation


class Prepared(NamedTuple):
    """Each arm that has its own coefficients has an entry in each list."""

    response: Any  # standardised, or 1 and -1; 0 where undefined
    terms: list[Any]  # orthonormal within the arm, and 0 outside it
    matrices: list[Any]  # terms = matrix @ the user's regressors
    starts: list[Any]
    centre: Any
    scale: Any


def prepare(
    layout: Layout,
    equation: Equation,
    passed: Sequence[str],
    columns: Mapping[str, Any],
    weight: Any,
    refuse: Refuse,
) -> Prepared:
    """`weight` is 0 except where all the selections `passed` are 1."""
    xp, family, arm_name = weight.__array_namespace__(), equation.family, layout.system.arm
    defined, binary = weight > 0, isinstance(family, Bernoulli)
    response = xp.where(defined, family.response.evaluate(columns, xp), 0.0)
    require_finite(response, equation.name, refuse)
    regressors, groups = layout.regressors[equation], []
    for arm in equation.arms:
        conditions = [f"{name!r} is 1" for name in passed]
        conditions += [] if arm is None else [f"{arm_name!r} is {arm}"]
        among = f" among the rows where {' and '.join(conditions)}" if conditions else ""
        own = weight if arm is None else weight * (columns[str(arm_name)] == arm)
        groups.append((own, count := own.sum(), among))
        refuse(
            count <= len(regressors),
            f"There are too few units{among} for the {len(regressors)} coefficients of "
            f"{family.formula!r}.",
        )
    centre, scale = family.standard_scale(response, weight, refuse)
    response = defined * (2 * response - 1 if binary else (response - centre) / scale)

    prepared = Prepared(response, [], [], [], centre, scale)
    for own, count, among in groups:
        if binary:
            refuse(
                xp.abs(response @ own) == count,
                f"{equation.name!r} is constant{among}, so its probit cannot be estimated.",
            )
        design = standardise(regressors, columns, own, refuse, among, needed=defined)
        prepared.terms.append(design.terms * (own > 0))
        prepared.matrices.append(design.matrix)
        # Least squares, which for a probit is scaled by the normal density at 0.
        prepared.starts.append(design.terms @ (own * response) * ((1.25 if binary else 1) / count))
    return prepared


def counterfactual_terms(
    layout: Layout,
    outcome: Prepared,
    arm: int,
    columns: Mapping[str, Any],
    weight: Any,
    refuse: Refuse,
) -> Any:
    """The outcome's design, had every unit been in this arm."""
    xp, equation = weight.__array_namespace__(), layout.system.outcome
    moved = {**columns, str(layout.system.arm): xp.full_like(weight, arm)}
    raw = evaluate(layout.regressors[equation], moved, weight > 0, refuse)
    pairs = zip(equation.arms, outcome.matrices, strict=True)
    return xp.vstack([(owner in (arm, None)) * matrix @ raw for owner, matrix in pairs])
