"""Rows of a table placed in their observed groups, with a slot for each stratum allowed."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxstrat.data.checks import WHICH, Refuse
from jaxstrat.data.padding import Blocking
from jaxstrat.data.table import Table
from jaxstrat.strata.algebra import Group, Strata
from jaxstrat_kernels.blocks import Blocks
from jaxstrat_kernels.strata.model import Model, Placement, Response, Rows, Slot

UNKNOWN = -1  # an intermediate that is missing; a group writes it as ?


def read_strata(strata: Strata, table: Table) -> dict[str, np.ndarray]:
    """Assignment and the intermediates as 0/1 columns; 0 where an intermediate is undefined."""
    columns = {strata.columns[0]: table.binary(strata.assigned)}
    for item in strata.intermediates:
        parent = columns[item.defined_if] if item.defined_if else np.ones(len(table.counts))
        unknown = table.blanks(item.name) & (parent != 0 if item.missing else parent == UNKNOWN)
        columns[item.name] = table.binary(item.column, (parent != 0) & ~unknown) + UNKNOWN * unknown
    return columns


def refuse_behind_a_gap(name: str, given: Any, gate: str, unknown: Any, refuse: Refuse) -> None:
    refuse(
        given & unknown,
        f"{name!r} is filled in but {gate!r}, on which it depends, is missing in {WHICH}. Fill in "
        f"{gate!r} there, or leave both blank.",
    )


@dataclass(frozen=True)
class Slots:
    """The strata table, as arrays indexed by observed group."""

    strata: Strata
    model: Model

    @cached_property
    def groups(self) -> dict[Group, tuple[int, ...]]:
        """The complete groups, and then those with gaps, which allow more strata."""
        allowed = dict(self.strata.groups)
        for group, members in self.strata.groups.items():
            for blurred in self._with_gaps(group):
                allowed[blurred] = tuple(sorted({*allowed.get(blurred, ()), *members}))
        return allowed

    def _with_gaps(self, group: Group) -> Iterator[Group]:
        items = self.strata.intermediates
        for lost in itertools.product(*([False, True][: 1 + bool(x.missing)] for x in items)):
            seen: dict[str | None, str] = {}
            for item, value, is_lost in zip(items, group.values, lost, strict=True):
                hidden = (is_lost and value != "*") or seen.get(item.defined_if) == "?"
                seen[item.name] = "?" if hidden else value
            yield Group(group.arm, "".join(seen.values()))

    @cached_property
    def stratum(self) -> np.ndarray:
        """(slot, group); -1 for a closed slot."""
        allowed = list(self.groups.values())
        width = max(map(len, allowed))
        return np.array([[*group, *[-1] * (width - len(group))] for group in allowed]).T

    @cached_property
    def arm(self) -> np.ndarray:
        return np.array([group.arm for group in self.groups])

    def cell(self, equation: int) -> np.ndarray:
        """(slot, group); -1 where the equation does not apply."""
        number = {pair: k for k, pair in enumerate(self.model.equations[equation].cells)}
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
        for item in self.strata.intermediates:
            if gate := item.defined_if:
                given = columns[item.name] != UNKNOWN
                refuse_behind_a_gap(item.name, given, gate, columns[gate] == UNKNOWN, refuse)
        group, codes = xp.full(len(weight), -1), {"0": 0, "1": 1, "?": UNKNOWN}
        for number, (arm, values) in enumerate(self.groups):
            matches = weight > 0
            for name, value in zip(self.strata.columns, f"{arm}{values}", strict=True):
                matches = matches if value == "*" else matches & (columns[name] == codes[value])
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
        self,
        group: Any,
        weight: Any,
        membership: Any,
        responses: Sequence[Response],
        designs: Sequence[Any],
        dtype: Any,
    ) -> Blocks:
        """The kernels' rows. `designs` holds each equation's terms as they were observed."""
        xp, model = weight.__array_namespace__(), self.model

        def by_row(table: np.ndarray) -> Any:
            """Look each row's group up along the table's first axis."""
            return xp.take(xp.asarray(table.T, dtype), group, axis=-1)

        def placements(number: int) -> list[Placement]:
            equation, cell = model.equations[number], self.cell(number)
            index, seen = np.array(equation.coefficient_index), responses[number].observed
            in_cell = np.where(self.stratum < 0, cell[0], cell)[..., None] == np.arange(len(index))
            uses = (index[:, :, None] == np.arange(equation.coefficients)).any(1)
            term_of = np.zeros(equation.coefficients, int)
            term_of[index] = np.arange(index.shape[1])
            owners = np.array(equation.scale_index or [0] * len(index))
            scales = owners[:, None] == np.arange(equation.scales)
            terms = (designs[number] * seen).astype(dtype)[term_of]
            return [Placement(by_row(x @ uses) * terms, by_row(x @ scales) * seen) for x in in_cell]

        paths = np.array(model.membership.paths)
        by_slot = zip(*map(placements, range(len(model.equations))), strict=True)
        slots = tuple(
            Slot(
                closed=by_row(stratum < 0),
                stratum=by_row(stratum),
                path=by_row(paths[np.where(stratum < 0, self.stratum[0], stratum)]),
                placements=placed,
            )
            for stratum, placed in zip(self.stratum, by_slot, strict=True)
        )
        rows = Rows(weight, by_row(self.arm), membership, tuple(responses), slots)
        return Blocking.of(len(weight)).blocks_of(rows, dtype)
