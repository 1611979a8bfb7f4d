"""A study's chunks: Parquet files, each whole or absent, that say which replications they hold."""

import bisect
import hashlib
import json
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxstrat.errors import DataError
from jaxstrat.simulation.answers import NOT_FINITE, PARTS, USABLE, Answers
from jaxstrat.simulation.generation import Members, Segment
from jaxstrat.simulation.grid import Cell
from jaxstrat.simulation.method import Method

_TEXT = pa.dictionary(pa.int32(), pa.string())
_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": _TEXT}
COLUMNS = {
    "replication": pa.int64(),
    "estimator": _TEXT,
    "estimand": _TEXT,
    **dict.fromkeys((*PARTS, "truth"), pa.float64()),
    "status": _TEXT,
    "usable": pa.bool_(),
    "target": _TEXT,
}
_CONTENTS = b"jaxstrat"  # the key of a file's own description
_ABANDONED = 3600  # seconds after which no process can still be writing a partial file
Span = tuple[int, int]


def schema(factors: Mapping[str, str]) -> pa.Schema:
    return pa.schema({name: _TYPES[kind] for name, kind in factors.items()} | COLUMNS)


def tabulate(
    factors: Mapping[str, str],
    segments: Sequence[Segment],
    name: str,
    method: Method,
    answers: Answers,
    truths: Mapping[str, np.ndarray],
) -> pa.Table:
    """A row for each replication and estimand, in that order."""
    members, width = Members.of(segments), len(answers.estimands)
    values, codes = answers.values.reshape(-1, len(PARTS)).T, answers.codes.ravel()
    stands = np.isin(answers.statuses, USABLE)[codes]
    usable = stands & np.isfinite(values[0])
    codes = np.where(stands & ~usable, answers.code(NOT_FINITE), codes)
    targets = [method.target(estimand) for estimand in answers.estimands]
    unknown = np.full(members.count, np.nan)
    truth = np.column_stack([_decimal(truths[x]) if x in truths else unknown for x in targets])
    estimand, segment = np.tile(np.arange(width), members.count), members.segment.repeat(width)
    columns = [
        *(_lookup(column, segment) for column in zip(*members.cells, strict=True)),
        members.replication.repeat(width).astype(np.int64),
        _lookup([name], 0 * estimand),
        _lookup(answers.estimands, estimand),
        *values,
        truth.ravel(),
        _lookup(answers.statuses, codes),
        usable,
        _lookup(targets, estimand),
    ]
    contents = json.dumps({"estimator": name, "estimands": width, "segments": segments})
    return pa.table(columns, schema(factors).with_metadata({_CONTENTS: contents}))


def _lookup(values: Sequence[Any], index: np.ndarray) -> pa.Array:
    array = pa.array(values)
    return (array.dictionary_encode() if array.type == pa.string() else array).take(index)


def _decimal(values: np.ndarray) -> np.ndarray:
    """From float32 by the shortest decimal, so that a truth of 0.1 stays 0.1."""
    coded = pa.array(values).dictionary_encode()
    return pc.cast(coded.dictionary.cast("string"), "float64").take(coded.indices).to_numpy()


def write_whole(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    """Write beside `path` and then rename. Parquet readers skip names that begin with a dot."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class File(NamedTuple):
    path: Path
    estimator: str
    segments: list[Segment]
    width: int  # rows for each replication

    @classmethod
    def open(cls, path: Path) -> "File | None":
        """None for a file that is cut short, or has gone."""
        try:
            contents = json.loads((pq.read_metadata(path).metadata or {})[_CONTENTS])
        except PermissionError:
            raise
        except (pa.ArrowInvalid, OSError, KeyError, ValueError):
            return None
        segments = [Segment(tuple(cell), *span) for cell, *span in contents["segments"]]
        return cls(path, contents["estimator"], segments, contents["estimands"])

    def read(self) -> pa.Table:
        try:
            return pq.ParquetFile(self.path, page_checksum_verification=True).read()
        except (pa.ArrowInvalid, OSError) as error:
            raise DataError(
                f"{self.path} is damaged: {error}\nDelete it and run the study again, which makes "
                "its replications anew."
            ) from error


class Store:
    """The chunks in a folder when it was opened. No replication counts twice."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "chunks"
        self.files: list[File] = []
        self._spare: list[Path] = []
        self._spans: dict[tuple[str, Cell], list[Span]] = defaultdict(list)
        for path in sorted(self.folder.glob("chunk-*.parquet")):
            file = File.open(path)
            # Two runs at once may divide the same replications differently.
            if file is None or any(self.count(file.estimator, one) for one in file.segments):
                self._spare.append(path)
                continue
            self.files.append(file)
            for cell, start, stop in file.segments:
                bisect.insort(self._spans[file.estimator, cell], (start, stop))

    def gaps(self, estimator: str, segment: Segment) -> list[Span]:
        """The parts of a segment that are not stored."""
        spans, (_, start, stop) = self._spans.get((estimator, segment.cell), []), segment
        within = spans[max(bisect.bisect(spans, (start,)) - 1, 0) : bisect.bisect(spans, (stop,))]
        starts = [start, *(max(start, end) for _, end in within)]
        stops = [*(begin for begin, _ in within), stop]
        return [(a, b) for a, b in zip(starts, stops, strict=True) if a < b]

    def count(self, estimator: str, segment: Segment) -> int:
        return segment.stop - segment.start - sum(b - a for a, b in self.gaps(estimator, segment))

    def tidy(self) -> None:
        """Hide damaged and repeated chunks from other readers, and drop what a kill left."""
        self.folder.mkdir(exist_ok=True)
        for path in self._spare:
            with suppress(FileNotFoundError):  # another shard got there first
                path.replace(path.with_name(f"_unused-{path.stem}"))
        for path in self.folder.glob(".*.partial"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED:
                    path.unlink()

    def write(self, table: pa.Table) -> None:
        name = hashlib.sha256(table.schema.metadata[_CONTENTS]).hexdigest()[:24]
        repeated = [x for x in table.column_names if x not in ("replication", *PARTS)]
        write_whole(
            self.folder / f"chunk-{name}.parquet",
            lambda file: pq.write_table(
                table, file, use_dictionary=repeated, write_page_checksum=True
            ),
        )
