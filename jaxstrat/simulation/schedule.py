"""Cut the missing replications into chunks, and keep every worker busy with them."""

import itertools
import math
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any

import jax
import pyarrow as pa

from jaxstrat.engine import driver
from jaxstrat.engine.progress import is_interactive, show_progress
from jaxstrat.errors import ModelError
from jaxstrat.simulation.chunk import Chunk, Finished, Setup, run_chunk
from jaxstrat.simulation.generation import Segment, size_of
from jaxstrat.simulation.grid import shape_of
from jaxstrat.simulation.store import Store

# A kill loses the chunks under way. They take this share of the time so far, within these limits.
_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 0.02, 2.0, 300.0
_FIRST, _GROWTH, _MOST = 8, 16, 2**16  # replications in a chunk
_LOG_SECONDS = 60


@dataclass
class Workers:
    submit: Callable[[Setup, Chunk], Future[Finished]]
    count: Callable[[], int]

    def run(self, setup: Setup, chunk: Chunk) -> pa.Table:
        """The rows of a chunk with one method."""
        return self.submit(setup, chunk).result().tables[0]


@contextmanager
def local_workers() -> Iterator[Workers]:
    """A thread for each core of a lone CPU; otherwise one, whose batches span the devices."""
    count, stop = len(driver.workers()) // jax.local_device_count(), threading.Event()
    with ThreadPoolExecutor(count) as pool:
        try:
            yield Workers(
                lambda setup, chunk: pool.submit(run_chunk, setup, chunk, stop=stop), lambda: count
            )
        finally:
            stop.set()


@contextmanager
def dask_workers(client: Any) -> Iterator[Workers]:
    """Dask gives a lost worker's chunks to the others. The rows come back to be stored here."""
    try:
        from distributed import Client
    except ImportError:
        raise ModelError("A cluster needs Dask: install jaxstrat's extra `cluster`.") from None
    if isinstance(client, str):
        with Client(client, set_as_default=False) as own, dask_workers(own) as workers:
            yield workers
        return
    if not isinstance(client, Client):
        raise ModelError(
            f"`client` must be a Dask client or a scheduler's address, not {client!r}."
        )
    executor = client.get_executor(pure=False)
    try:
        yield Workers(
            partial(executor.submit, run_chunk), lambda: max(1, sum(client.nthreads().values()))
        )
    finally:
        executor.shutdown(wait=False)


@dataclass(eq=False)
class Backlog:
    """Replications of one shape that the same methods lack."""

    methods: tuple[str, ...]
    segments: deque[Segment] = field(default_factory=deque)
    waiting: int = 0
    running: int = 0
    batch: int = 0
    largest: int = 0  # of the chunks that have finished
    pace: float | None = None  # seconds for each replication, in the latest of them

    def cut(self, seconds: float, workers: int) -> Chunk:
        """Chunks grow to take about `seconds`, and shrink at last so that all end together."""
        wanted = min(seconds / self.pace, _GROWTH * self.largest, _MOST) if self.pace else _FIRST
        wanted = min(wanted, (self.waiting + self.running) / workers)
        size, segments = self.batch * math.ceil(max(wanted, 1) / self.batch), []
        while size and self.segments:
            cell, start, stop = self.segments.popleft()
            segments.append(Segment(cell, start, end := min(stop, start + size)))
            size -= end - start
            if end < stop:
                self.segments.appendleft(Segment(cell, end, stop))
        self.waiting -= size_of(segments)
        self.running += size_of(segments)
        return Chunk(segments, self.methods)

    def learn(self, chunk: Chunk, finished: Finished) -> None:
        size = size_of(chunk.segments)
        self.running, self.batch = self.running - size, finished.batch
        self.largest, self.pace = max(self.largest, size), finished.seconds / size


def missing(setup: Setup, wanted: Mapping[Segment, list[str]], store: Store) -> list[Backlog]:
    """What the store lacks of the segments, each of which is wanted of some methods."""
    backlogs: dict[Any, Backlog] = {}
    for segment, methods in wanted.items():
        changes = defaultdict(set)
        for name in methods:
            for edge in (edge for gap in store.gaps(name, segment) for edge in gap[1:]):
                changes[edge].add(name)
        lacking: set[str] = set()
        for start, stop in itertools.pairwise(sorted(changes)):
            lacking ^= changes[start]
            if names := tuple(name for name in methods if name in lacking):
                key = shape_of(setup.design.factors, segment.cell), names
                backlog = backlogs.setdefault(key, Backlog(names))
                backlog.segments.append(Segment(segment.cell, start, stop))
                backlog.waiting += stop - start
    return list(backlogs.values())


class _Clock:
    """How much is done, and how long the rest should take."""

    def __init__(self, backlogs: list[Backlog]) -> None:
        self.backlogs, self.total, self.done = backlogs, sum(b.waiting for b in backlogs), 0
        self.label, self.began, self.chunks = "Compiling", time.monotonic(), 0
        self._logged = self.began

    @property
    def fraction(self) -> float:
        return self.done / self.total

    def add(self, count: int, workers: int) -> None:
        """Shapes that have not begun are taken to cost what the latest did."""
        self.done, pace, seconds = self.done + count, 0.0, 0.0
        self.chunks += 1
        for backlog in self.backlogs:
            pace = backlog.pace or pace
            seconds += pace * (backlog.waiting + backlog.running / 2) / workers
        self.label = f"{self.done:,} of {self.total:,} replications"
        if self.chunks > workers:  # the first ones wait for the compiler
            self.label += f", about {timedelta(seconds=round(seconds))} left"

    def log(self) -> None:
        if time.monotonic() - self._logged >= _LOG_SECONDS and not is_interactive():
            self._logged = time.monotonic()
            print(self.label, file=sys.stderr, flush=True)


def work_off(
    setup: Setup,
    backlogs: list[Backlog],
    store: Store,
    workers: Workers,
    deadline: float,
    progress: bool,
) -> None:
    """No chunk begins after the `deadline`, and those just before it are cut to end by it."""
    clock, queue = _Clock(backlogs), deque(backlogs)
    running: dict[Future[Finished], tuple[Backlog, Chunk]] = {}

    def hand_out() -> None:
        count = workers.count()
        while queue and len(running) < count and (now := time.monotonic()) < deadline:
            backlog = queue[0]
            if not backlog.batch:
                backlog.batch = setup.workshop(backlog.segments[0].cell).batch(backlog.methods)
            seconds = min(max(_SHARE * (now - clock.began), _LEAST_SECONDS), _MOST_SECONDS)
            chunk = backlog.cut(min(seconds, deadline - now), count)
            running[workers.submit(setup, chunk)] = backlog, chunk
            if not backlog.waiting:
                queue.popleft()

    with show_progress(clock, progress) as refresh:
        hand_out()
        while running:
            refresh()
            if progress:
                clock.log()
            ended = wait(running, 0.5, FIRST_COMPLETED).done
            done = [(*running.pop(one), one.result()) for one in ended if not one.exception()]
            for backlog, chunk, finished in done:
                backlog.learn(chunk, finished)
            hand_out()  # first, so that no worker waits for the disk
            for _, chunk, finished in done:
                for name, table in zip(chunk.methods, finished.tables, strict=True):
                    store.write(name, chunk.segments, table)
                clock.add(size_of(chunk.segments), workers.count())
            for future in ended:
                future.result()  # a failure is raised only once the others are stored
