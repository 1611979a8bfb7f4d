"""Columns of a user's table, read as numbers or refused with the reason."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxstrat.errors import DataError, ModelError, listed, unknown

Binary = str | tuple[str, Hashable]  # a 0/1 column, or a column and the level that means 1
Missing = Literal["at random"] | None
MISSING = ("at random", None)
MAX_LEVELS = 200
PRESENT = "present"  # the column that says which rows of a simulated table exist


def as_binary(column: Any, role: str) -> Binary:
    """Check how a binary column was named. A list, as TOML gives, counts as a tuple."""
    if isinstance(column, str):
        return column
    if isinstance(column, tuple | list) and len(column) == 2 and isinstance(column[0], str):
        return column[0], column[1]
    raise ModelError(f"{role} must be a column's name or (column, level), not {column!r}.")


def name_of(column: Binary) -> str:
    return column if isinstance(column, str) else column[0]


def level_text(level: Any) -> str:
    """A blank turns a column's 1 into 1.0, and a specification's keys are text."""
    is_whole = isinstance(level, float | np.floating) and level.is_integer()
    return str(int(level) if is_whole else level)


def describe_rows(labels: pd.Index) -> str:
    plural = "" if len(labels) == 1 else "s"
    return f"{len(labels):,} row{plural} ({listed(labels.tolist(), 5)})"


class Table:
    """A read-only view of a data frame. Rows with a count of 0 hold no units and are left out.

    Where a reader takes `where`, other rows are never looked at and come back as 0.
    """

    masked = False  # whether some rows, with a count of 0, are there all the same

    def __init__(self, frame: Any, counts: str | None = None) -> None:
        self._frame, self._read = as_pandas(frame), dict[str, pd.Series]()
        self.counts = np.ones(len(self._frame))
        if counts is not None:
            if not isinstance(counts, str):
                raise ModelError("`counts` must be the name of a column of the table.")
            self.counts = self.numbers(counts)
            with np.errstate(invalid="ignore"):
                bad = (self.counts < 0) | (self.counts % 1 != 0)
            if bad.any():
                raise DataError(
                    f"Counts must be whole numbers, 0 or more, but {counts!r} has others in "
                    f"{describe_rows(self.labels[bad])}. Survey weights are not counts."
                )
            self._frame, self.counts = self._frame[self.counts > 0], self.counts[self.counts > 0]
            self._read.clear()
        if not len(self._frame):
            raise DataError("The table holds no units.")

    @property
    def labels(self) -> pd.Index:
        return self._frame.index

    def __contains__(self, name: str) -> bool:
        return name in self._frame.columns

    def numbers(self, name: str, where: np.ndarray | None = None) -> np.ndarray:
        values = self._values(name, where)
        if not pd.api.types.is_numeric_dtype(values):
            parsed = pd.to_numeric(values.astype(object), errors="coerce")
            if (bad := pd.isna(parsed)).any():
                labels = self.labels if where is None else self.labels[where]
                raise DataError(
                    f"Column {name!r} must hold numbers, but has "
                    f"{listed(pd.unique(values[bad]).tolist(), 3)} in "
                    f"{describe_rows(labels[bad])}. Correct those values; if they are numbers, "
                    "check the file's decimal mark and thousands separators."
                )
            values = parsed
        return _spread(np.asarray(values, float), where)

    def decimals(self, name: str) -> np.ndarray:
        """Numbers, in which a float32 such as Stata's 2.5999999 is the 2.6 that was meant."""
        values = self.numbers(name)
        is_single = str(self._column(name).dtype).lower() in ("float32", "float[pyarrow]")
        return values.astype(np.float32).astype(str).astype(float) if is_single else values

    def only(self, rows: np.ndarray) -> "Table":
        """The other rows count for nothing, not even for a column's levels."""
        part = copy(self)
        part._frame, part._read, part.counts = self._frame[rows], {}, self.counts[rows]
        return part

    def binary(
        self, column: Binary, where: np.ndarray | None = None, remedy: str | None = None
    ) -> np.ndarray:
        """A column as 0 and 1. Which level means 1 is never guessed."""
        name = name_of(column)
        codes, found = pd.factorize(self._values(name, where))
        levels = found.tolist()
        if len(levels) > 2:
            raise DataError(
                f"Column {name!r} must be binary, but has the values {listed(levels)}. "
                "Recode it, or keep the rows of two levels."
            )
        if isinstance(column, str):
            if not all(level in (0, 1, "0", "1") for level in levels):
                remedy = remedy or f"write ({name!r}, level) in place of {name!r}"
                raise DataError(
                    f"Column {name!r} has the levels {listed(levels)}, and jaxstrat will not guess "
                    f"which means 1. To name it, {remedy}."
                )
            return _spread(np.array(levels, float)[codes], where)
        if column[1] not in levels:
            raise DataError(unknown(f"level in column {name!r} called", column[1], levels))
        return _spread((codes == levels.index(column[1])).astype(float), where)

    def is_integer(self, name: str) -> bool:
        return self._column(name).dtype.kind in "iub"

    def is_categorical(self, name: str) -> bool:
        """Text is categorical, unless it is mostly numbers that something kept from being read."""
        values = self._column(name)
        if isinstance(values.dtype, pd.CategoricalDtype):
            return True
        if pd.api.types.infer_dtype(values) not in ("string", "mixed", "mixed-integer"):
            return False
        looks_numeric = (
            values.dropna().astype(str).str.fullmatch(r"\W{0,3}\d[\d.,'\s]*([eE][-+]?\d+)?\W{0,3}")
        )
        return bool(looks_numeric.mean() < 0.5)

    def categories(
        self, name: str, reference: Hashable = None, where: np.ndarray | None = None
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        """Codes and their levels. The reference level comes first, and every row's levels count."""
        where = None if where is None else where | self._column(name).notna().to_numpy()
        codes, found = pd.factorize(self._values(name, where), sort=True)
        levels = found.tolist()
        if len(levels) > MAX_LEVELS:
            raise DataError(
                f"Column {name!r} has {len(levels):,} levels ({listed(levels, 3)}), beyond the "
                f"limit of {MAX_LEVELS}. If it is an identifier, leave it out of the formula."
            )
        spellings = pd.Index([str(level).strip().casefold() for level in levels])
        if spellings.has_duplicates:
            raise DataError(
                f"Column {name!r} has levels that differ only in case or spaces: "
                f"{listed(found[spellings.duplicated(keep=False)].tolist())}. Spell each one way."
            )
        return with_reference(name, _spread(codes.astype(float), where), levels, reference)

    def codes(self, name: str, levels: Sequence[str], where: np.ndarray) -> np.ndarray:
        """Each value's place among the `levels` that the user has listed."""
        codes, found = pd.factorize(self._values(name, where))
        places = pd.Index(levels).get_indexer(list(map(level_text, found.tolist())))[codes]
        if (bad := places < 0).any():
            raise DataError(
                f"Column {name!r} has {listed(found[np.unique(codes[bad])].tolist(), 3)} in "
                f"{describe_rows(self.labels[where][bad])}, but its levels are {listed(levels)}. "
                "A missing value must be NaN or None."
            )
        return _spread(places, where)

    def blanks(self, name: str) -> np.ndarray:
        return pd.isna(self._column(name).values)

    def groups(self, name: str) -> np.ndarray:
        """A number from 0 for each distinct value, however many there are."""
        return pd.factorize(self._values(name))[0]

    def _column(self, name: str) -> pd.Series:
        if name in self._read:
            return self._read[name]
        if name not in self:
            raise DataError(unknown("column", name, self._frame.columns))
        values = self._frame[name]
        if values.ndim > 1:
            raise DataError(f"The table has {values.shape[1]} columns named {name!r}. Keep one.")
        if values.dtype.kind in "mMc":
            raise DataError(f"Column {name!r} has type {values.dtype}. Convert it to numbers.")
        return self._read.setdefault(name, values)

    def _values(self, name: str, where: np.ndarray | None = None) -> Any:
        """A bare array with nothing missing. A Series would cost as much as a small fit."""
        values = self._column(name).values
        values = values if where is None else values[where]
        if values.dtype == object and not all(map(pd.api.types.is_scalar, values)):
            raise DataError(f"Column {name!r} must hold one value in each row.")
        if (missing := pd.isna(values)).any():
            labels = self.labels if where is None else self.labels[where]
            raise DataError(
                f"Column {name!r} is missing in {describe_rows(labels[missing])}. In principal "
                'strata, an outcome or an intermediate takes missing="at random". Otherwise fill '
                "the values in, drop those rows yourself if they are missing completely at random, "
                "or leave the column out of the model. If the blanks mark units with no outcome, "
                "keep them, and add a 0/1 column that says who has one: strata take it in "
                "`truncation` or `defined_if`, and Heckman as the response of `selection`."
            )
        return values


def with_reference(
    name: str, codes: Any, levels: Sequence[Any], reference: Hashable
) -> tuple[Any, tuple[str, ...]]:
    """Codes and their levels as text, with the `reference` moved to the front."""
    levels = list(levels)
    if reference is not None:
        if reference not in levels:
            raise DataError(unknown(f"level in column {name!r} called", reference, levels))
        first = levels.index(reference)
        codes = (codes != first) * (codes + (codes < first))
        levels.insert(0, levels.pop(first))
    return codes, tuple(map(str, levels))


def as_pandas(frame: Any) -> pd.DataFrame:
    if isinstance(frame, pd.DataFrame):
        return frame
    if hasattr(frame, "to_pandas"):
        return frame.to_pandas()
    if isinstance(frame, Mapping):
        try:
            return pd.DataFrame(frame)
        except ValueError as error:
            raise DataError(f"The columns do not make a table: {error}.") from error
    raise DataError(
        f"Expected a data frame or a dict of columns, not {type(frame).__name__}. "
        "jaxstrat.read_table reads files."
    )


def _spread(values: np.ndarray, where: np.ndarray | None) -> np.ndarray:
    if where is None:
        return values
    full = np.zeros(len(where))
    full[where] = values
    return full
