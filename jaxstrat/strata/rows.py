"""Rows of a table placed in their observed groups, with a slot for each stratum allowed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxstrat.data.checks import WHICH, Refuse
from jaxstrat.data.padding import Blocking
from jaxstrat.data.table import Table
from jaxstrat.strata.algebra import Strata
from jaxstrat_kernels.blocks import Blocks
from jaxstrat_kernels.strata.model import Model, Rows, Slot


def read_strata(strata: Strata, table: Table) -> dict[str, np.ndarray]:
    """Assignment and the intermediates as 0/1 columns; 0 where an intermediate is undefined."""
    columns = {strata.columns[0]: table.binary(strata.assigned)}
    for item in strata.intermediates:
        defined = None if item.defined_if is None else columns[item.defined_if] == 1
        columns[item.name] = table.binary(item.column, defined)
    return columns


@dataclass(frozen=True)
class Slots:
    """The strata table, as arrays indexed by observed group."""

    strata: Strata
    model: Model

    @cached_property
    def stratum(self) -> np.ndarray:
        """(slot, group); -1 for a closed slot."""
        allowed = list(self.strata.groups.values())
        width = max(map(len, allowed))
        return np.array([[*group, *[-1] * (width - len(group))] for group in allowed]).T

    @cached_property
    def arm(self) -> np.ndarray:
        return np.array([group.arm for group in self.strata.groups])

    @cached_property
    def cell(self) -> np.ndarray:
        """(slot, group); -1 where there is no outcome."""
        number = {pair: k for k, pair in enumerate(self.model.cells)}
        return np.array(
            [
                [number.get(pair, -1) for pair in zip(slot, self.arm, strict=True)]
                for slot in self.stratum
            ]
        )

    @cached_property
    def allows(self) -> np.ndarray:
        """(group, stratum) indicators."""
        return 1.0 * (self.stratum[..., None] == np.arange(self.model.strata)).any(0)

    def groups_of(self, columns: Mapping[str, Any], weight: Any, refuse: Refuse) -> Any:
        """Each row's group number."""
        xp = weight.__array_namespace__()
        group = xp.full(len(weight), -1)
        for number, (arm, values) in enumerate(self.strata.groups):
            matches = weight > 0
            for name, value in zip(self.strata.columns, f"{arm}{values}", strict=True):
                matches = matches if value == "*" else matches & (columns[name] == int(value))
            group = xp.where(matches, number, group)
        possible = "; ".join(map(self.strata.describe, self.strata.groups))
        refuse(
            (group < 0) & (weight > 0),
            f"No stratum can produce {WHICH}. The model assumes that every unit is one of "
            f"{', '.join(self.strata.names)}, which allows only: {possible}. Correct those rows, "
            "or relax the assumption (`one_sided`, `monotone` or a dropped stratum).",
        )
        assigned = self.strata.columns[0]
        refuse(
            xp.stack([weight @ (columns[assigned] == arm) == 0 for arm in (0, 1)]),
            f"No unit is in the {WHICH} arm of {assigned!r}, so there is nothing to compare.",
            ["control", "treated"],
        )
        return xp.maximum(group, 0)

    def blocks(
        self, group: Any, weight: Any, response: Any, membership: Any, outcome: Any, dtype: Any
    ) -> Blocks:
        """The kernels' rows, from the standardised response and designs."""
        xp, model = weight.__array_namespace__(), self.model
        index = np.array(model.coefficient_index)
        in_cell = self.cell[..., None] == np.arange(len(index))  # (slot, group, cell)
        uses = (index[:, :, None] == np.arange(model.coefficients)).any(1)  # (cell, coefficient)
        term_of = np.zeros(model.coefficients, int)
        term_of[index] = np.arange(index.shape[1])
        scales = np.array(model.scale_index or [0] * len(index))[:, None] == np.arange(model.scales)

        def by_row(table: np.ndarray) -> Any:
            """Look each row's group up along the table's first axis."""
            return xp.take(xp.asarray(table.T, dtype), group, axis=-1)

        terms = outcome.astype(dtype)[term_of]
        slots = tuple(
            Slot(
                closed=by_row(stratum < 0),
                stratum=by_row(stratum),
                path=by_row(np.array(model.membership.paths)[stratum]),
                design=by_row(cells @ uses) * terms,
                scale_design=by_row(cells @ scales),
            )
            for stratum, cells in zip(self.stratum, in_cell, strict=True)
        )
        observed = by_row(self.cell[0] >= 0)
        rows = Rows(weight, by_row(self.arm), response, observed, membership, outcome, slots)
        return Blocking.of(len(weight)).blocks_of(rows, dtype)
