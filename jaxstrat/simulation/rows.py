"""What a design returns: tables, and the truth."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxstrat.data.table import PRESENT
from jaxstrat.errors import ModelError, listed, require_choice, require_whole

UNNAMED = ""  # the table of a design that has only one
Levels = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Rows:
    """A design's table, for when a plain dict of columns does not say enough.

    Args:
        columns: Arrays with the rows on their first axis.
        present: Which rows exist, for a table of random size.
        capacity: Room for the rows present. With more of them, the status is "overflow".
        levels: The labels of each categorical column, which holds their positions from 0.
    """

    columns: Mapping[str, Any]
    _: KW_ONLY
    present: Any = None
    capacity: int | None = None
    levels: Levels = field(default_factory=dict)

    def arrays(self) -> tuple[dict[str, Any], Any, Any]:
        """The columns, with absent rows zeroed; whether they overflow; whether a code is wrong."""
        columns, overflow = self._checked(), jnp.array(False)
        if self.present is not None:
            present = columns.pop(PRESENT) != 0
            if self.capacity is not None:
                capacity = require_whole("capacity", self.capacity, 1, 2**31 - 1)
                places, count = jnp.where(present, jnp.cumsum(present) - 1, capacity), present.sum()
                source = (
                    jnp.zeros(capacity, int).at[places].set(jnp.arange(len(present)), mode="drop")
                )
                columns = {name: values[source] for name, values in columns.items()}
                present, overflow = jnp.arange(capacity) < count, count > capacity
            columns = {
                name: jnp.where(present, values.T, jnp.zeros((), values.dtype)).T
                for name, values in columns.items()
            } | {PRESENT: present}
        strays = [
            ~jnp.all(jnp.isin(columns[name], jnp.arange(len(labels))) | jnp.isnan(columns[name]))
            for name, labels in self.levels.items()
        ]
        return columns, overflow, jnp.array(strays, bool).any()

    def _checked(self) -> dict[str, Any]:
        if not isinstance(self.columns, Mapping) or not self.columns:
            raise ModelError(f"A table must be a dict of columns, not {self.columns!r}.")
        if PRESENT in self.columns:
            raise ModelError(f"{PRESENT!r} is kept for Rows(present=...). Rename that column.")
        if self.capacity is not None and self.present is None:
            raise ModelError("`capacity` is room for the rows that are `present`, so give both.")
        for name, labels in self.levels.items():
            require_choice("column to give levels called", name, self.columns)
            if isinstance(labels, str) or len(set(labels)) < len(labels):
                raise ModelError(f"The levels of {name!r} must be a list of distinct labels.")
        mask = {} if self.present is None else {PRESENT: self.present}
        columns = {name: jnp.asarray(values) for name, values in {**self.columns, **mask}.items()}
        lengths = {values.shape[:1] for values in columns.values()}
        if len(lengths) > 1 or lengths & {(), (0,)}:
            shapes = {name: values.shape for name, values in columns.items()}
            raise ModelError(f"A table's columns must have one length, but have shapes {shapes}.")
        return columns


def unpack(returned: Any) -> tuple[dict[str, Rows], dict[str, Any]]:
    """The tables by name and the truths by name, from what a design returned."""
    if not (
        isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], Mapping)
    ):
        raise ModelError(
            'A design must return its columns and its truth, as in `return {"y": y}, {"mean": 0}`.'
        )
    tables, truth = returned
    if wide := [name for name, value in truth.items() if jnp.ndim(value)]:
        raise ModelError(f"Each truth must be one number, unlike {listed(wide)}.")
    several = isinstance(tables, Mapping) and any(
        isinstance(table, Mapping | Rows) for table in tables.values()
    )
    named = tables if several else {UNNAMED: tables}
    return {k: x if isinstance(x, Rows) else Rows(x) for k, x in named.items()}, dict(truth)


def widened(values: Any) -> Any:
    """Estimators work in 64 bits, where the square of a count does not overflow."""
    return (
        values
        if values.dtype == bool
        else values.astype(int if values.dtype.kind in "iu" else float)
    )


def as_frame(columns: Mapping[str, Any], levels: Levels) -> pd.DataFrame:
    """The rows present, as a user's table would hold them. A matrix becomes x[0], x[1]..."""
    frame, present = {}, columns.get(PRESENT, slice(None))
    for name in (name for name in columns if name != PRESENT):
        values = widened(np.asarray(columns[name])[present])
        if name in levels:
            codes = np.where(np.isin(values, range(len(levels[name]))), values, -1).astype(int)
            frame[name] = pd.Categorical.from_codes(codes, list(levels[name]))
        elif values.ndim == 1:
            frame[name] = values
        else:
            for index in np.ndindex(values.shape[1:]):
                frame[f"{name}[{', '.join(map(str, index))}]"] = values[:, *index]
    return pd.DataFrame(frame)
