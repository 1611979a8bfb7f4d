"""An outcome's columns: read, checked and put on the kernels' scale."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from jaxstrat.data.checks import WHICH, Refuse, require_finite
from jaxstrat.data.design import Design, evaluate, standardise
from jaxstrat.data.outcomes import Outcome
from jaxstrat.data.outcomes.outcome import Standardised
from jaxstrat.data.table import Table
from jaxstrat.strata.layout import Regression
from jaxstrat.strata.outcomes import Placed
from jaxstrat.strata.rows import UNKNOWN, refuse_behind_a_gap
from jaxstrat_kernels.strata.model import Response


class Prepared(NamedTuple):
    """One equation's data."""

    response: Response
    standardised: Standardised
    design: Design  # as observed


def _given(outcome: Outcome) -> str:
    """The column that says where the outcome was read."""
    return f"is given({outcome.name})"


def read_outcome(placed: Placed, table: Table, strata: Mapping[str, Any]) -> dict[str, Any]:
    outcome, cells = placed.outcome, placed.cells
    blank = reduce(or_, map(table.blanks, outcome.response.columns))
    given = ~(blank & (bool(outcome.missing) | ~_passes(cells.gates, strata, blank)))
    if cells.defined_if:
        given = given & (strata[cells.defined_if] != 0)
    return outcome.read(table, given) | {_given(outcome): 1.0 * given}


def _passes(gates: Sequence[str], columns: Mapping[str, Any], like: Any) -> Any:
    return reduce(lambda rows, gate: rows & (columns[gate] == 1), gates, like | True)


def prepare(
    regression: Regression,
    columns: Mapping[str, Any],
    weight: Any,
    earlier: Sequence[Prepared],
    refuse: Refuse,
) -> list[Prepared]:
    """Its equations' data, given those of the equations before them."""
    xp, outcome, gates = weight.__array_namespace__(), regression.outcome, regression.cells.gates
    name, given = outcome.name, (columns[_given(outcome)] == 1) & (weight > 0)
    values = xp.where(given, outcome.response.evaluate(columns, xp), 0.0)
    require_finite(values, name, refuse)
    for gate in gates:
        refuse_behind_a_gap(name, given, gate, columns[gate] == UNKNOWN, refuse)
    observed = given & _passes(gates, columns, given)
    if outcome.zero_unless:
        refuse(
            ~observed & (values != 0),
            f"{name!r} must be 0 or blank unless {outcome.zero_unless!r} is 1, but is not in "
            f"{WHICH}.",
        )
    among = f" among the rows where {' and '.join(f'{x!r} is 1' for x in gates)}" if gates else ""
    assigned = columns[regression.cells.strata.columns[0]]
    arms = sorted({arm for _, arm in regression.cells.pairs})
    refuse(
        xp.stack([weight @ (observed & (assigned == arm)) == 0 for arm in arms]),
        f"No unit in the {WHICH} arm has an outcome: {name!r} has no value there{among}.",
        [("control", "treated")[arm] for arm in arms],
    )
    parents = [earlier[parent.equations[0]] for parent in regression.parents.values()]
    for parent, own in zip(regression.parents.values(), parents, strict=True):
        refuse(
            observed & (own.response.observed == 0),
            f"{name!r} depends on {parent.outcome.name!r}, which is missing in {WHICH} where "
            f"{name!r} is not. List {name!r} first and let the other depend on it, or blank both.",
        )

    equations = outcome.standardise(values, weight * observed, refuse)
    classes = [regression.partitions.index(partition) for partition in regression.partitions]
    needed = observed if parents else None
    design = standardise(
        regression.regressors, columns, weight * observed, refuse, among, classes, needed
    )
    terms = _given_parents(regression, parents, design, columns, refuse) if parents else None
    seen = [1.0 * (observed & one.at_risk) for one in equations]
    return [
        Prepared(Response(rows * one.response, rows, *terms or (design.terms,)), one, design)
        for rows, one in zip(seen, equations, strict=True)
    ]


def _given_parents(
    regression: Regression,
    parents: Sequence[Prepared],
    design: Design,
    columns: Mapping[str, Any],
    refuse: Refuse,
) -> tuple[Any, tuple[Any, ...]]:
    """The terms with the parents' standardised responses at 0, and their slopes in each."""
    baseline = [
        replace(one, factors=tuple(x for x in one.factors if x[0] not in regression.parents))
        for one in regression.regressors
    ]
    rest = evaluate(baseline, columns, parents[0].response.observed >= 0, refuse)
    raw, directions = rest, []
    for factor, parent in zip(regression.parents, parents, strict=True):
        uses = np.array([[factor in dict(one.factors)] for one in regression.regressors])
        shift, scale = parent.standardised.term
        raw = raw * (uses * shift + ~uses)
        directions.append(design.matrix @ (rest * uses * scale))
    return design.matrix @ raw, tuple(directions)
