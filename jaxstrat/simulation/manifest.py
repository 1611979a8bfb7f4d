"""What a study's folder holds and was asked to hold, as versioned JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from jaxstrat import __version__
from jaxstrat.errors import DataError
from jaxstrat.results.files import write_whole
from jaxstrat.simulation.grid import Cell, Grid

FORMAT_VERSION = 1
_NAME = "_manifest.json"  # Parquet readers pass over names that begin with an underscore
Planned = dict[str, dict[Cell, int]]  # by estimator, the replications asked for in each cell


@dataclass
class Manifest:
    seed: int
    factors: dict[str, str]
    common: list[str]
    cells: list[Cell] = field(default_factory=list)
    witnesses: list[dict[str, Any]] = field(default_factory=list)  # of the design
    estimators: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def grid(self) -> Grid:
        return Grid(self.factors, self.cells)

    @property
    def planned(self) -> Planned:
        return {
            name: {cell: n for cell, n in zip(self.cells, entry["planned"], strict=False) if n}
            for name, entry in self.estimators.items()
        }

    def plan(self, cells: Sequence[Cell], planned: Mapping[str, Mapping[Cell, int]]) -> None:
        self.cells, before = list(dict.fromkeys([*self.cells, *cells])), self.planned
        for name, counts in planned.items():
            self.estimators[name]["planned"] = [
                max(counts.get(cell, 0), before[name].get(cell, 0)) for cell in self.cells
            ]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            content = json.loads((folder / _NAME).read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{folder} has format version {content['format_version']}, and this jaxstrat "
                    f"reads up to {FORMAT_VERSION}. Upgrade jaxstrat."
                )
            study = content["study"]
            return cls(**study | {"cells": list(map(tuple, study["cells"]))})
        except FileNotFoundError:
            raise DataError(f"{folder} is not a study's folder: it has no {_NAME}.") from None
        except (KeyError, TypeError, UnicodeError, json.JSONDecodeError) as error:
            raise DataError(f"{folder / _NAME} is damaged: {error}") from error

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """None for a folder that holds no study yet."""
        begun = any(folder.glob("chunks/chunk-*")) or (folder / _NAME).exists()
        return cls.read(folder) if begun else None

    def write(self, folder: Path) -> None:
        header = {"format": "jaxstrat study", "format_version": FORMAT_VERSION}
        text = json.dumps(header | {"version": __version__, "study": asdict(self)})
        with write_whole(folder / _NAME) as file:
            file.write(text.encode())
