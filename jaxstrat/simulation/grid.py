"""A study's cells: combinations of its factors' values."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxstrat.errors import ModelError, listed, require_choice, unknown

MAX_CELLS = 100_000
Cell = tuple[Any, ...]  # a value for each factor
TYPES = {"bool": bool, "int": int, "float": float, "str": str}


@dataclass(frozen=True)
class Grid:
    factors: dict[str, str]  # each one's type
    cells: list[Cell]

    @classmethod
    def of(cls, given: Any) -> Self:
        """From {factor: values} for every combination, or from a list or data frame of those."""
        parts = given.to_dict("records") if isinstance(given, pd.DataFrame) else given
        parts = [parts or {}] if isinstance(parts, Mapping | None) else parts
        if not isinstance(parts, Sequence) or not all(isinstance(p, Mapping) for p in parts):
            raise ModelError("`grid` must be a dict from factors to values, or a list of those.")
        parts = [{name: _values(name, values) for name, values in p.items()} for p in parts]
        size = sum(math.prod(map(len, part.values())) for part in parts)
        if not 1 <= size <= MAX_CELLS:
            raise ModelError(f"The grid has {size:,} cells; it needs 1 to {MAX_CELLS:,}.")
        for part in parts:
            if odd := part.keys() ^ parts[0].keys():
                raise ModelError(f"Every part of the grid must give {listed(sorted(odd))} a value.")
        factors = {name: _type(name, [x for p in parts for x in p[name]]) for name in parts[0]}
        cells = (
            cell
            for part in parts
            for cell in itertools.product(*(map(TYPES[t], part[f]) for f, t in factors.items()))
        )
        return cls(factors, list(dict.fromkeys(cells)))

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.factors, cell, strict=True)) for cell in self.cells]

    def select(self, where: Mapping[str, Any] | None, strict: bool = True) -> list[Cell]:
        """The cells in which each factor named has the value given, or one of those given.

        If `strict`, a value that the factor never has is an error.
        """
        if not isinstance(where, Mapping | None):
            raise ModelError(f"`where` must be a dict from factors to values, not {where!r}.")
        cells = self.cells
        for name, values in (where or {}).items():
            require_choice("factor called", name, self.factors)
            place, wanted = list(self.factors).index(name), set()
            known = list(dict.fromkeys(cell[place] for cell in self.cells))
            for value in _values(name, values):
                matches = [one for one in known if _matches(one, value)]
                if strict and not matches:
                    raise ModelError(unknown(f"cell with {name} =", value, known))
                wanted.update(matches)
            cells = [cell for cell in cells if cell[place] in wanted]
        return cells

    def ordered_like(self, names: Sequence[str]) -> "Grid":
        order = [list(self.factors).index(name) for name in names]
        cells = [tuple(cell[k] for k in order) for cell in self.cells]
        return Grid({name: self.factors[name] for name in names}, cells)


def shape_of(factors: Mapping[str, str], cell: Cell) -> Cell:
    """The cell with None for each float. Cells that agree in this share compiled code."""
    return tuple(None if t == "float" else x for t, x in zip(factors.values(), cell, strict=True))


def describe(factors: Iterable[str], cell: Cell) -> str:
    pairs = zip(factors, cell, strict=True)
    return ", ".join(f"{name}={value!r}" for name, value in pairs if value is not None)


def _matches(known: Any, value: Any) -> bool:
    """0.3 finds the 0.30000000000000004 of a range."""
    if isinstance(known, float) and isinstance(value, Real):
        return math.isclose(known, value, rel_tol=1e-12, abs_tol=1e-15 * (value == 0))
    return known == value


def _values(name: Any, values: Any) -> list[Any]:
    if not isinstance(name, str):
        raise ModelError(f"A factor's name must be a string, not {name!r}.")
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    if not (values := list(itertools.islice(values, MAX_CELLS + 1))):
        raise ModelError(f"The factor {name!r} has no values.")
    return values


def _type(name: str, values: list[Any]) -> str:
    truths = [isinstance(value, bool | np.bool_) for value in values]
    if all(truths):
        return "bool"
    if all(isinstance(value, str) for value in values):
        return "str"
    if not any(truths) and all(isinstance(x, Real) and not math.isnan(x) for x in values):
        return "int" if all(isinstance(value, Integral) for value in values) else "float"
    raise ModelError(
        f"The factor {name!r} must be all numbers, all strings or all booleans, but has "
        f"{listed(values)}. For anything else, name it by a string and look it up in the design."
    )
