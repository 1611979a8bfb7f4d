"""A simulated table, read inside compiled code as `Table` would read a data frame."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxstrat.data.checks import WHICH, Refuse
from jaxstrat.data.table import PRESENT, Binary, Table, level_text, name_of, with_reference
from jaxstrat.errors import DataError, listed, unknown


class TracedTable(Table):
    """What depends on types and declared levels is raised; what depends on values is refused."""

    def __init__(
        self, columns: Mapping[str, Any], levels: Mapping[str, Sequence[Any]], refuse: Refuse
    ) -> None:
        self._columns, self._levels, self._refuse = columns, levels, refuse
        self.masked = PRESENT in columns
        self._present = columns.get(PRESENT, jnp.ones(len(next(iter(columns.values()))), bool))
        self.counts = self._present.astype(float)

    @property
    def labels(self) -> pd.Index:
        return pd.RangeIndex(len(self.counts))

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def numbers(self, name: str, where: Any = None) -> Any:
        if name in self._levels:
            raise DataError(f"Column {name!r} must hold numbers, but the design gives it levels.")
        return self._values(name, where)

    def decimals(self, name: str) -> Any:
        values = self.numbers(name)
        if self._column(name).dtype != jnp.float32:
            return values
        shift = 10 ** (6 - jnp.floor(jnp.log10(jnp.abs(values) + 1e-30)))  # to seven digits
        return jnp.round(values * shift) / shift

    def only(self, rows: Any) -> "TracedTable":
        columns = {**self._columns, PRESENT: self._needed(rows)}
        return TracedTable(columns, self._levels, self._refuse)

    def binary(self, column: Binary, where: Any = None, remedy: str | None = None) -> Any:
        name, needed = name_of(column), self._needed(where)
        values, level = self._values(name, where), 1 if isinstance(column, str) else column[1]
        if name in self._levels:
            levels = list(self._levels[name])
            if len(levels) != 2 or level not in levels:
                raise DataError(
                    f"Column {name!r} has the levels {listed(levels)}. It must have two, and "
                    f"({name!r}, level) must name the one that means 1."
                )
            return 1.0 * (needed & (values == levels.index(level)))
        if isinstance(level, str):
            raise _undeclared(name)
        others = needed & (values != level)
        other = 0 if isinstance(column, str) else values[jnp.argmax(others)]
        self._refuse(others & (values != other), f"Column {name!r} is not binary.")
        return 1.0 * (needed & ~others)

    def is_integer(self, name: str) -> bool:
        return self._column(name).dtype.kind in "iub"

    def is_categorical(self, name: str) -> bool:
        return name in self._levels

    def categories(
        self, name: str, reference: Hashable = None, where: Any = None
    ) -> tuple[Any, tuple[str, ...]]:
        codes = self._values(name, where)
        if name not in self._levels:
            raise _undeclared(name)
        return with_reference(name, codes, self._levels[name], reference)

    def codes(self, name: str, levels: Sequence[str], where: Any) -> Any:
        texts = pd.Index(map(level_text, self._levels.get(name, [])))
        if name in self._levels:
            stored = np.where(texts.get_indexer(levels) < 0, np.nan, texts.get_indexer(levels))
        else:
            stored = pd.to_numeric(np.array(levels), errors="coerce")
        matches, needed = self._values(name, where) == stored[:, None], self._needed(where)
        self._refuse(needed & ~matches.any(0), f"Column {name!r} has a level that is not listed.")
        return 1.0 * needed * matches.argmax(0)

    def blanks(self, name: str) -> Any:
        return jnp.isnan(self._column(name)) & self._present

    def groups(self, name: str) -> Any:
        values = self._values(name)
        values = jnp.where(self._present, values, values[jnp.argmax(self._present)])
        return jnp.unique(values, return_inverse=True, size=len(values))[1]

    def _needed(self, where: Any) -> Any:
        return self._present if where is None else self._present & where

    def _column(self, name: str) -> Any:
        if name not in self:
            raise DataError(unknown("column", name, self._columns))
        if self._columns[name].ndim > 1:
            raise DataError(f"Column {name!r} must hold one value in each row.")
        return self._columns[name]

    def _values(self, name: str, where: Any = None) -> Any:
        values = jnp.where(self._needed(where), self._column(name).astype(float), 0)
        self._refuse(jnp.isnan(values), f"Column {name!r} is missing in {WHICH}.")
        return values


def _undeclared(name: str) -> DataError:
    return DataError(
        f"Column {name!r} is used as a category, so the design must declare its levels: return "
        f"jaxstrat.Rows(columns, levels={{{name!r}: [...]}})."
    )
