"""The one function that turns replications into rows, on this machine or on a cluster's."""

import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pyarrow as pa

from jaxstrat.engine.compiler import kernel_settings
from jaxstrat.engine.flow import PADDING, Batch
from jaxstrat.errors import DataError, ModelError
from jaxstrat.simulation import records
from jaxstrat.simulation.answers import Answers
from jaxstrat.simulation.built_in import BuiltIn
from jaxstrat.simulation.functions import JaxFunction, PythonFunction
from jaxstrat.simulation.generation import FAULTS, Design, Generator, Members, Segment
from jaxstrat.simulation.grid import Cell, describe, shape_of
from jaxstrat.simulation.method import Method
from jaxstrat.simulation.runner import Runner

_SHAPES_KEPT = 32  # compiled, over all studies
_lock = threading.RLock()
_workshops: OrderedDict[tuple[str, Cell], "Workshop"] = OrderedDict()


@dataclass(frozen=True)
class Setup:
    """All that a worker is sent: settings and functions, never compiled code."""

    design: Design
    methods: Mapping[str, Method]
    workload: Mapping[Cell, float]  # the replications of each shape that one worker may expect
    estimands: dict[str, list[str]] = field(default_factory=dict)  # of Python functions
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def workshop(self, cell: Cell) -> "Workshop":
        key = self.token, shape_of(self.design.factors, cell)
        with _lock:
            if key not in _workshops:
                _workshops[key] = Workshop(self, key[1], self.workload.get(key[1], 16))
            _workshops.move_to_end(key)
            if len(_workshops) > _SHAPES_KEPT:
                _workshops.popitem(last=False)
            return _workshops[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _lock:
            for key in [key for key in _workshops if key[0] == self.token]:
                del _workshops[key]


class Chunk(NamedTuple):
    segments: list[Segment]  # of cells of one shape
    methods: tuple[str, ...]


class Finished(NamedTuple):
    tables: list[pa.Table]  # one for each method
    seconds: float
    batch: int  # fewer replications than this would take as long


class Workshop:
    """The design and the estimators, made ready for one shape of cell on this process's devices."""

    def __init__(self, setup: Setup, cell_shape: Cell, workload: float) -> None:
        self.setup, self.cell_shape = setup, cell_shape
        self._runners: dict[str, Runner] = {}
        devices = tuple(jax.local_devices())
        most = 2 * workload / len(devices) - 1  # so that one batch may hold them all
        with kernel_settings():
            self.generator = Generator(setup.design, cell_shape, devices, most)

    def runner(self, name: str) -> Runner:
        with _lock, kernel_settings(), self._blaming(name):
            if name not in self._runners:
                method = self.setup.methods[name]
                kind = PythonFunction if method.python else JaxFunction
                self._runners[name] = (BuiltIn if method.is_built_in else kind)(
                    name, method, self.generator
                )
            return self._runners[name]

    def batch(self, methods: Sequence[str]) -> int:
        """The costliest method has the smallest batches, and sets the least size of a chunk."""
        return min(self.runner(name).shape.members for name in methods)

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except (DataError, ModelError) as error:
            cell = describe(self.setup.design.factors, self.cell_shape)
            place = f"In the estimator {name!r}" + f" at {cell}" * bool(cell)
            raise type(error)(f"{place}: {error}") from None

    def estimate(
        self, members: Members, methods: Sequence[str], stop: threading.Event | None = None
    ) -> tuple[list[Answers], np.ndarray]:
        """Each method's answers, and the truths. The data are drawn once for all methods."""

        def watch(*_: Any) -> None:
            if stop is not None and stop.is_set():
                raise CancelledError

        generator, size = self.generator, self.generator.shape.members
        inputs, truths, faults = members.inputs(self.setup.design), [], []
        with kernel_settings():
            with _lock:
                generator.compiled  # noqa: B018  (so that two threads do not both compile it)
                runs = [self.runner(name).start(members, watch) for name in methods]
            for first in range(0, members.count, size):
                watch()
                data, numbers = generator.batch(inputs, first), np.arange(first, first + size)
                truths.append(np.asarray(data.truth).reshape(size, len(generator.truths)))
                faults.append(np.atleast_1d(data.fault))
                numbers[(numbers >= members.count) | (faults[-1] > 0)] = PADDING
                for name, run in zip(methods, runs, strict=True):
                    with self._blaming(name):
                        run.push(Batch(numbers, None, data.tables), first + size >= members.count)

        found, fault = [], np.concatenate(faults)[: members.count]
        for name, run in zip(methods, runs, strict=True):
            with self._blaming(name):
                found.append(run.answers(self.setup.estimands.get(name, ["estimate"])))
            for code in np.unique(fault[fault > 0]):
                found[-1].fail(fault == code, FAULTS[code])
        return found, np.concatenate(truths)[: members.count]

    def shrink(self) -> bool:
        """Give way to a workshop with smaller batches, if there can be one."""
        size, devices = self.generator.shape
        with _lock:
            smaller = Workshop(self.setup, self.cell_shape, size / 4)
            _workshops[self.setup.token, self.cell_shape] = smaller
        return size > len(devices)


def run_chunk(setup: Setup, chunk: Chunk, stop: threading.Event | None = None) -> Finished:
    began, members = time.perf_counter(), Members.of(chunk.segments)
    while True:
        workshop = setup.workshop(chunk.segments[0].cell)
        try:
            found, truths = workshop.estimate(members, chunk.methods, stop)
            break
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error) or not workshop.shrink():
                raise
    named = dict(zip(workshop.generator.truths, truths.T, strict=True))
    tables = [
        records.tabulate(setup.design.factors, members, name, setup.methods[name], one, named)
        for name, one in zip(chunk.methods, found, strict=True)
    ]
    return Finished(tables, time.perf_counter() - began, workshop.batch(chunk.methods))
