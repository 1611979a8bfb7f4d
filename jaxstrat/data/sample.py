"""A table reduced to the numeric columns that an estimator uses."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from jaxstrat.data.table import Table, describe_rows
from jaxstrat.errors import DataError

MAX_EXPANDED = 20_000_000
Levels = tuple[tuple[str, tuple[str, ...]], ...]  # each categorical factor's levels


@dataclass(frozen=True)
class Schema:
    """What an estimator may know before it sees values. Equal schemas share compiled code."""

    columns: tuple[tuple[str, np.dtype], ...]
    levels: Levels
    rows: int  # before padding
    heavy: bool = False  # whether units are so many that float32 rows would be too coarse


@dataclass(frozen=True, eq=False)
class Sample:
    columns: dict[str, np.ndarray]
    weight: np.ndarray
    levels: Levels
    labels: pd.Index  # of the user's rows
    row_of: np.ndarray  # the row here that stands for each of the user's rows

    @classmethod
    def of(cls, table: Table, columns: dict[str, np.ndarray], levels: Levels = ()) -> Self:
        return cls(columns, table.counts, levels, table.labels, np.arange(len(table.counts)))

    @property
    def units(self) -> int:
        return int(self.weight.sum())

    @property
    def is_traced(self) -> bool:
        """Then the values are unknown, and each row is one unit or none."""
        return not isinstance(self.weight, np.ndarray)

    @property
    def schema(self) -> Schema:
        weight = np.ones(len(self.weight)) if self.is_traced else self.weight
        heavy = weight.max() > 1000 or weight.mean() > 20 or weight.sum() > 3_000_000
        types = tuple((name, values.dtype) for name, values in self.columns.items())
        return Schema(types, self.levels, len(self.weight), bool(heavy))

    def describe_rows(self, chosen: np.ndarray) -> str:
        return describe_rows(self.labels[chosen[self.row_of]])

    def merged(self) -> Self:
        """Identical rows as one with their total count, if that at least halves the table."""
        if self.is_traced:
            return self
        group = np.zeros(len(self.weight), int)
        for values in self.columns.values():
            codes, distinct = pd.factorize(values)
            group, groups = pd.factorize(group * len(distinct) + codes)
            if 2 * len(groups) > len(group):
                return self
        first = np.unique(group, return_index=True)[1]
        return self._take(first, np.bincount(group, self.weight), group[self.row_of])

    def expanded(self) -> Self:
        """One row for each unit, for methods that draw something for each."""
        if self.is_traced or self.units == len(self.weight):
            return self
        if self.units > MAX_EXPANDED:
            raise DataError(
                f"This method needs a row for each of the {self.units:,} units, beyond the limit "
                f'of {MAX_EXPANDED:,}. Use method="auto", without finite-sample estimands.'
            )
        counts = self.weight.astype(int)
        rows = np.repeat(np.arange(len(counts)), counts)
        return self._take(rows, np.ones(len(rows)), (np.cumsum(counts) - counts)[self.row_of])

    def _take(self, rows: np.ndarray, weight: np.ndarray, row_of: np.ndarray) -> Self:
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(self, columns=columns, weight=weight, row_of=row_of)
