"""Orderings, supports and fixed values, as coordinates in which every limit is on one axis."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from jaxstrat.errors import ModelError
from jaxstrat.strata.layout import Layout
from jaxstrat_kernels.strata.model import Box, Units


class Limits:
    """The coordinates are gaps between intercepts, then limited, free and fixed parameters."""

    def __init__(
        self,
        layout: Layout,
        supports: Mapping[int, tuple[float, float]],
        fixed: Mapping[int, float],
    ) -> None:
        self._fixed, self._first_scale = fixed, layout.model.first_scale
        ordering = [text for one in layout.regressions for text in one.placed.ordering]
        self._supports, identity = supports, np.eye(layout.model.size)
        below = _intercepts_below(layout, ordering)
        self._gaps = _differences(identity, [(k, low) for k in below for low in below[k]])
        floors: list[np.ndarray] = []
        if _rank(self._gaps) < len(self._gaps):
            # Two routes join the same cells, as in always > both complier cells > never. Each
            # intercept then keeps one gap, which must also clear the other cells below it.
            lowers = {k: lows for k, lows in below.items() if lows}
            self._gaps = _differences(identity, [(k, lows[0]) for k, lows in lowers.items()])
            floors = [identity[lows] - identity[lows[0]] for lows in lowers.values()]

        rows = np.vstack([self._gaps, identity[[*supports, *fixed]]])
        ordered = [k for k in below if not below[k]] + list(below)  # the lowest cells first
        self._free = np.flatnonzero(~rows.any(0)).tolist()
        independent = _rank(rows) == len(rows)
        for number in (k for k in ordered if k not in self._free):
            if _rank(wider := np.vstack([rows, identity[number]])) == len(wider):
                rows, self._free = wider, [*self._free, number]
        if not independent or (floors and {*supports, *fixed} & below.keys()):
            raise ModelError(
                f"The ordering {list(ordering)} cannot be combined with these bounded priors or "
                "fixed values for its intercepts. Give them priors without bounds."
            )
        self._floors = np.zeros((len(floors), max(map(len, floors), default=0), len(identity)))
        for padded, functions in zip(self._floors, floors, strict=True):
            padded[: len(functions)] = functions

    def box(self, units: Units) -> Box | None:
        size, gaps, free = len(units.shift), len(self._gaps), len(self._free)
        if free == size:
            return None
        xp = units.shift.__array_namespace__()
        stated, scales = np.full(size, np.nan), np.arange(size) >= self._first_scale
        stated[list(self._fixed)] = list(self._fixed.values())
        values = np.log(stated, out=stated.copy(), where=scales)[list(self._fixed)]

        def standardised(numbers: Iterable[int], limits: Any) -> tuple[Any, Any]:
            chosen = np.array(list(numbers), int)
            norms = xp.linalg.norm(units.matrix[chosen], axis=1, keepdims=True)
            return units.matrix[chosen] / norms, (limits - units.shift[chosen, None]) / norms

        limited, limits = standardised(
            self._supports, np.reshape([*self._supports.values()], (-1, 2))
        )
        pinned, fixed = standardised(self._fixed, values[:, None])
        matrix = xp.vstack([self._gaps, limited, np.eye(size)[self._free], pinned])
        positive, unlimited = np.tile([0, np.inf], (gaps, 1)), np.tile([-np.inf, np.inf], (free, 1))
        lower, upper = xp.vstack([positive, limits, unlimited]).T
        inverse = xp.linalg.inv(matrix)
        floors = self._floors @ inverse
        return Box(matrix, inverse, lower, upper, floors, fixed[:, 0], xp.asarray(stated))


def _intercepts_below(layout: Layout, ordering: Sequence[str]) -> dict[int, list[int]]:
    """By parameter number, the intercepts that each must exceed. Lower ones are listed earlier."""
    below = defaultdict(set)
    for one in layout.regressions:
        first = layout.model.coefficient_spans[one.equations[0]].start
        intercept = [first + number for number in one.partitions[0]]
        for high, low in (pair for text in one.placed.ordering for pair in one.cells.ordered(text)):
            below[intercept[high]].add(intercept[low])
    try:
        return {k: sorted(below[k]) for k in list(TopologicalSorter(below).static_order())}
    except CycleError:
        raise ModelError(
            f"The ordering {list(ordering)} is circular: one statement contradicts the others or "
            "an exclusion restriction."
        ) from None


def _differences(identity: np.ndarray, pairs: list[tuple[int, int]]) -> np.ndarray:
    return identity[[high for high, _ in pairs]] - identity[[low for _, low in pairs]]


def _rank(rows: np.ndarray) -> int:
    return np.linalg.matrix_rank(rows) if len(rows) else 0
