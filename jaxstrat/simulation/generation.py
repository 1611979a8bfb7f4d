"""A design compiled for one shape of cell."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxstrat.engine.compiler import Function, Shape, compile_function, kernel_settings
from jaxstrat.engine.sizing import Footprint
from jaxstrat.simulation import rows
from jaxstrat.simulation.calls import names_taken, tracing
from jaxstrat.simulation.grid import Cell
from jaxstrat.simulation.streams import replication_key, stream
from jaxstrat_kernels.random import generator

FIXED_KEY = "fixed_key"
FAULTS = ("", "overflow", "level out of range")


class Segment(NamedTuple):
    """Some of a cell's replications."""

    cell: Cell
    start: int
    stop: int


def size_of(segments: Iterable[Segment]) -> int:
    return sum(stop - start for _, start, stop in segments)


class Design(NamedTuple):
    """The user's function, and all that decides its random numbers."""

    function: Callable[..., Any]
    factors: dict[str, str]
    seed: int
    common: tuple[str, ...]

    @property
    def takes(self) -> list[str]:
        return names_taken(self.function, "After its key, the design", 1, self.factors, FIXED_KEY)

    def stream(self, cell: Cell, name: str) -> np.ndarray:
        pairs = zip(self.factors, cell, strict=True)
        return stream(self.seed, {f: x for f, x in pairs if f not in self.common}, name)

    def arguments(self, shape: Cell, floats: Any) -> dict[str, Any]:
        """Every factor's value, with `floats` in the gaps of `shape`."""
        remaining = iter(floats)
        pairs = zip(self.factors, shape, strict=True)
        return {name: next(remaining) if value is None else value for name, value in pairs}


@dataclass(frozen=True)
class Members:
    """The replications of some segments, end to end."""

    cells: list[Cell]
    segment: np.ndarray
    replication: np.ndarray

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> "Members":
        numbers = [np.arange(start, stop, dtype=np.uint32) for _, start, stop in segments]
        segment = np.repeat(np.arange(len(segments)), list(map(len, numbers)))
        return cls([one.cell for one in segments], segment, np.concatenate(numbers))

    @property
    def count(self) -> int:
        return len(self.segment)

    def streams(self, design: Design, name: str) -> np.ndarray:
        return np.array([design.stream(cell, name) for cell in self.cells])[self.segment]

    @property
    def floats(self) -> np.ndarray:
        values = [[value for value in cell if isinstance(value, float)] for cell in self.cells]
        return np.array(values)[self.segment]

    def inputs(self, design: Design) -> tuple[np.ndarray, ...]:
        """A generator's arguments."""
        words = (self.streams(design, name) for name in ("design", "fixed"))
        return *words, self.replication, self.floats.astype(np.float32)


class Generated(NamedTuple):
    tables: dict[str, dict[str, Any]]
    truth: Any
    fault: Any  # a place in `FAULTS`


class Generator:
    """It is traced in float32, since a key gives other numbers in float64."""

    def __init__(self, design: Design, cell_shape: Cell, devices: tuple[Any, ...], most: float):
        self.design, self.cell_shape = design, cell_shape
        words = np.zeros(2, np.uint32)
        self._example = words, words, words[0], np.zeros(cell_shape.count(None), np.float32)
        self._traced = jax.jit(self._generate)
        remedy = "Write a factor that fixes a shape as integers."
        with jax.enable_x64(False), tracing("A design", remedy):
            self.footprint = Footprint.of(self._traced, *self._example)
            self.tables = self._traced.eval_shape(*self._example).tables
        self.footprint.require_room(devices[0], "the design")
        self.shape = Shape(len(devices) * self.footprint.members(devices[0], most), devices)

    def _generate(self, words: Any, fixed: Any, replication: Any, floats: Any) -> Generated:
        offered = self.design.arguments(self.cell_shape, floats) | {FIXED_KEY: generator(fixed)}
        arguments = {name: offered[name] for name in self.design.takes}
        key = replication_key(words, replication)
        tables, truth = rows.unpack(self.design.function(key, **arguments))
        columns, overflows, strays = zip(*(one.arrays() for one in tables.values()), strict=True)
        self.truths = list(truth)
        self.levels = {name: table.levels for name, table in tables.items()}
        self._order = {name: list(table.columns) for name, table in tables.items()}
        fault = jnp.select([jnp.array(overflows).any(), jnp.array(strays).any()], [1, 2])
        values = jnp.array([jnp.asarray(value, jnp.float32) for value in truth.values()])
        return Generated(dict(zip(tables, columns, strict=True)), values, fault)

    @cached_property
    def compiled(self) -> Function:
        with kernel_settings(), jax.enable_x64(False):
            return compile_function(
                self._traced, self.shape, self._example, one_by_one=self.footprint.factorises
            )

    def batch(self, inputs: Sequence[np.ndarray], first: int) -> Generated:
        """As many members as its shape holds, padded with copies of the last."""
        return self.compiled(*self.shape.pick(inputs, first + np.arange(self.shape.members)))

    def on_host(self, members: Members) -> Iterator[Generated]:
        """Each member by itself."""
        inputs, size = members.inputs(self.design), self.shape.members
        for first in range(0, members.count, size):
            yield from self.shape.unstack(self.batch(inputs, first), members.count - first)

    def frame(self, table: str, columns: Mapping[str, Any]) -> pd.DataFrame:
        """With the columns in the design's order, which JAX does not keep."""
        return rows.as_frame({**dict.fromkeys(self._order[table]), **columns}, self.levels[table])
