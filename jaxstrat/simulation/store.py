"""A study's chunks: Parquet files, each whole or absent, that say which replications they hold."""

import bisect
import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxstrat.errors import DataError
from jaxstrat.results.files import locked, write_whole
from jaxstrat.simulation.answers import PARTS
from jaxstrat.simulation.generation import Segment, size_of
from jaxstrat.simulation.grid import Cell

_CONTENTS = b"jaxstrat"  # the key of a file's own description
_ABANDONED = 3600  # seconds after which no process can still be writing a partial file


class _Piece(NamedTuple):
    """Consecutive replications of one cell, and where their rows are."""

    start: int
    stop: int
    path: Path
    first_row: int
    width: int  # rows for each replication

    def within(self, start: int, stop: int) -> "_Piece":
        start, stop = max(start, self.start), min(stop, self.stop)
        first_row = self.first_row + (start - self.start) * self.width
        return _Piece(start, stop, self.path, first_row, self.width)


class Store:
    """The chunks in a folder when it was opened. No replication counts twice."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.seed = folder / "chunks", seed
        self._pieces: dict[tuple[str, Cell], list[_Piece]] = defaultdict(list)
        # Files that are damaged or repeat others, with what only they hold.
        self._untidy: dict[Path, tuple[str, list[Segment]]] = {}
        for path in sorted(self.folder.glob("chunk-*.parquet")):
            self._add(path)

    def _add(self, path: Path) -> None:
        try:
            contents = json.loads((pq.read_metadata(path).metadata or {})[_CONTENTS])
        except PermissionError:
            raise
        except (OSError, KeyError, ValueError):
            self._untidy[path] = "", []
            return
        if contents["seed"] != self.seed:
            raise DataError(f"{path} is from a study with another seed. Take it out of the folder.")
        name, width, row, new = contents["estimator"], contents["estimands"], 0, []
        segments = [Segment(tuple(cell), *span) for cell, *span in contents["segments"]]
        for segment in segments:
            whole = _Piece(segment.start, segment.stop, path, row, width)
            # Two runs at once may divide the same replications differently.
            for gap in self.gaps(name, segment):
                bisect.insort(self._pieces[name, gap.cell], whole.within(gap.start, gap.stop))
                new.append(gap)
            row += size_of([segment]) * width
        if new != segments:
            self._untidy[path] = name, new

    def _within(self, estimator: str, segment: Segment) -> list[_Piece]:
        pieces, (_, start, stop) = self._pieces.get((estimator, segment.cell), []), segment
        first = bisect.bisect_right(pieces, start, key=lambda piece: piece.stop)
        last = bisect.bisect_left(pieces, stop, key=lambda piece: piece.start)
        return [piece.within(start, stop) for piece in pieces[first:last]]

    def gaps(self, estimator: str, segment: Segment) -> list[Segment]:
        """The parts of a segment that are not stored."""
        pieces = self._within(estimator, segment)
        starts = [segment.start, *(piece.stop for piece in pieces)]
        stops = [*(piece.start for piece in pieces), segment.stop]
        return [Segment(segment.cell, a, b) for a, b in zip(starts, stops, strict=True) if a < b]

    def count(self, estimator: str, segment: Segment) -> int:
        return sum(piece.stop - piece.start for piece in self._within(estimator, segment))

    def rows(self, estimator: str, segment: Segment) -> int:
        return sum((p.stop - p.start) * p.width for p in self._within(estimator, segment))

    def samples(self, estimator: str, count: int) -> list[Segment]:
        """In each cell that has any, up to so many of the first replications stored."""
        firsts = [(cell, p[0]) for (name, cell), p in self._pieces.items() if name == estimator]
        return [Segment(cell, p.start, min(p.stop, p.start + count)) for cell, p in firsts]

    def read(self, wanted: Sequence[tuple[str, Segment]]) -> list[pa.Table]:
        """The stored rows of estimators' segments, in that order. Each file is read once."""
        pieces = [piece for one in wanted for piece in self._within(*one)]
        by_file, tables = defaultdict(list), {}
        for piece in pieces:
            by_file[piece.path].append(piece)
        for path, own in by_file.items():
            table, lengths = _read(path), [(p.stop - p.start) * p.width for p in own]
            for piece, length in zip(own, lengths, strict=True):
                part = table.slice(piece.first_row, length)
                # A slice would keep the whole file in memory.
                tables[piece] = (
                    part if 2 * sum(lengths) > len(table) else part.take(np.arange(length))
                )
        return [tables[piece] for piece in pieces]

    def write(self, estimator: str, segments: Sequence[Segment], table: pa.Table) -> None:
        width = len(table) // size_of(segments)
        facts = {"seed": self.seed, "estimator": estimator, "estimands": width}
        contents = json.dumps(facts | {"segments": segments})
        table = table.replace_schema_metadata({_CONTENTS: contents})
        repeated = [x for x in table.column_names if x not in ("replication", *PARTS)]
        self.folder.mkdir(exist_ok=True)
        path = self.folder / f"chunk-{hashlib.sha256(contents.encode()).hexdigest()[:24]}.parquet"
        with write_whole(path) as file:
            pq.write_table(table, file, use_dictionary=repeated, write_page_checksum=True)

    def tidy(self) -> None:
        """Hide damaged and repeated rows from other readers, and drop what a kill left."""
        for path in self.folder.glob(".*.partial"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED:
                    path.unlink()
        if not self._untidy:
            return
        with locked(self.folder.parent):
            now = Store(self.folder.parent, self.seed)
            kept = {
                path: (name, segments, now.read([(name, one) for one in segments]))
                for path, (name, segments) in now._untidy.items()
            }
            # All leave first, since a trimmed file may take the name of one that is going.
            for path in kept:
                path.replace(path.with_name(f"_unused-{path.stem}"))
            for name, segments, tables in kept.values():
                if segments:
                    now.write(name, segments, pa.concat_tables(tables))


def _read(path: Path) -> pa.Table:
    try:
        return pq.ParquetFile(path, page_checksum_verification=True).read()
    except FileNotFoundError:
        raise DataError(f"{path} has gone since the study was opened. Load it again.") from None
    except (pa.ArrowInvalid, OSError) as error:
        raise DataError(
            f"{path} is damaged: {error}\nDelete it and run the study again, which makes its "
            "replications anew."
        ) from error
