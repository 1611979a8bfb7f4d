"""A case's posterior, laid out as a careful user would hand it to a peer.

Rows are split by observed group, identical rows are merged, covariates are orthonormal, and
chains start at the heaviest mode. The peers are not charged for any of this.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxstrat.data.table import Table
from jaxstrat.engine.estimator import Effort, checked_arrays
from jaxstrat.strata.units import standardised_draws


class Group(NamedTuple):
    components: list[tuple[int, int]]  # (stratum, cell); the cell is -1 without an outcome
    weight: np.ndarray
    y: np.ndarray
    membership: np.ndarray  # (row, term)
    covariates: np.ndarray  # (row, term), without the intercept


def lay_out(settings, table):
    """The plan and its data, the rows of each observed group, and all the rows."""
    sample = settings.read(Table(table))
    plan = settings.lower(replace(sample.schema, heavy=True), Effort())
    data = checked_arrays(plan, sample)
    rows = jax.tree.map(
        lambda x: np.concatenate(x, -1)[..., : len(sample.weight)], data.blocks.rows
    )
    (outcome,) = rows.responses
    group = plan.slots.groups_of(sample.columns, sample.weight, lambda *_: None)

    def subset(chosen, strata=(), cells=()):
        components = [(int(s), int(c)) for s, c in zip(strata, cells, strict=True) if s >= 0]
        terms = rows.membership_terms.T[chosen], outcome.terms[1:].T[chosen]
        return Group(components, rows.weight[chosen], outcome.value[chosen], *terms)

    slots = zip(plan.slots.stratum.T, plan.slots.cell(0).T, strict=True)
    groups = [subset(group == k, *allowed) for k, allowed in enumerate(slots)]
    return plan, data, groups, subset(slice(None))


def contrasts(equation):
    """The control and treated cells of each stratum that has an outcome in both arms."""
    cells = equation.cells
    both = (stratum for stratum, arm in cells if arm and (stratum, 0) in cells)
    return {stratum: (cells.index((stratum, 0)), cells.index((stratum, 1))) for stratum in both}


class Problem:
    def __init__(self, case, fit, table=None):
        """`fit` supplies only the starting point. The table is the case's own by default."""
        table = case.table() if table is None else table
        plan, data, self.groups, self.everyone = lay_out(case.model(), table)
        self.case, self.model, self.prior, self.units = (
            case,
            plan.layout.model,
            data.prior,
            data.units,
        )
        self.names, (self.equation,) = plan.names.reported, self.model.equations
        self.intercept = [row[0] for row in self.equation.coefficient_index]
        self.start = np.median(standardised_draws(plan.layout, vars(fit), data), 0)

    def in_user_units(self, vectors, shares, means):
        """Name a peer's draws, shaped (draw, ...), as jaxstrat does."""
        parameters = vectors @ self.units.matrix.T + self.units.shift
        parameters[:, self.model.first_scale :] = np.exp(parameters[:, self.model.first_scale :])
        means = self.units.value_shift + self.units.value_scale * means
        effects = [
            (means[:, treated] - means[:, control]) * (stratum not in self.equation.excluded)
            for stratum, (control, treated) in contrasts(self.equation).items()
        ]
        values = np.column_stack([shares, means, *effects, parameters])
        return dict(zip(self.names, values.T[:, None], strict=True))
