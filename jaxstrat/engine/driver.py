"""Run batches of jobs chunk by chunk, on every core or device."""

import queue
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat.engine.compiler import Shape, compile_program, cores, kernel_settings, signature
from jaxstrat.engine.flow import PADDING, Batch, Flow, Watch
from jaxstrat.engine.progress import Meter, show_progress
from jaxstrat.engine.sizing import Footprint
from jaxstrat_kernels.stage import Pass, Stage

_LEAST_SHARE = 2**13  # a thread with fewer rows than this spends its time on hand-overs
_TURNS = 4  # for each worker at a group of jobs, so that all of them end at about the same time


@dataclass(frozen=True)
class Program:
    stages: tuple[Stage | Pass, ...]
    rows: int  # that one lane evaluates, padding included
    lanes: int  # in the widest stage
    storable: bool = True  # whether the kernels' source and the stages' repr fix the compiled code
    parallel: bool = True  # whether several threads may run it at once

    def footprint(self, data: Any) -> Footprint:
        width = max(self.rows, 64) * self.lanes
        largest = max((x.size * x.dtype.itemsize for x in jax.tree.leaves(data)), default=0)
        return Footprint(width, max(8 * width, largest), iterated=True)


class Job(NamedTuple):
    program: Program
    key: np.ndarray
    data: Any


class Turn(NamedTuple):
    numbers: list[int]  # of its jobs
    size: int  # of their batches


def workers() -> list[Any]:
    """The device of each thread: one thread to a device, or one to each core of a lone CPU."""
    devices = jax.local_devices()
    if len(devices) > 1 or devices[0].platform != "cpu":
        return devices
    return devices * cores()


def run(jobs: Sequence[Job], progress: bool = True) -> list[Any]:
    """Each job's result, as NumPy arrays. Ctrl-C stops the run at the end of a chunk."""
    devices = workers() if all(job.program.parallel for job in jobs) else workers()[:1]
    turns = _turns(jobs, devices)
    results: list[Any] = [None] * len(jobs)
    meter, stop = Meter(len(jobs)), threading.Event()
    # Turns take one worker each; with workers to spare, a job spreads its lanes over several.
    crew_size = max(1, len(devices) // max(1, len(turns)))
    crews: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
    for first in range(0, len(devices) - crew_size + 1, crew_size):
        crews.put(devices[first : first + crew_size])

    def watch(label: str, numbers: np.ndarray, fractions: Any) -> None:
        if stop.is_set():
            raise CancelledError
        meter.report(label, numbers, fractions)

    def take_turn(turn: Turn) -> None:
        crew = crews.get()
        try:
            with kernel_settings():
                for number, raw in _results(jobs, turn, crew, watch):
                    results[number] = raw
        finally:
            crews.put(crew)

    with show_progress(meter, progress) as refresh, ThreadPoolExecutor(crews.qsize()) as pool:
        try:
            pending = {pool.submit(take_turn, turn) for turn in turns}
            while pending:
                finished, pending = wait(pending, 0.1, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                refresh()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return results


def _turns(jobs: Sequence[Job], devices: list[Any]) -> list[Turn]:
    """Group the jobs that share compiled code, with one size of batch for each group."""
    groups = defaultdict(list)
    for number, job in enumerate(jobs):
        groups[job.program, signature(job.data)].append(number)
    turns = []
    for (program, _), numbers in groups.items():
        each = len(numbers) / len(devices)
        size = program.footprint(jobs[numbers[0]].data).members(devices[0], each)
        step = size * max(1, int(each / size / _TURNS)) if len(devices) > 1 else len(numbers)
        turns += [Turn(numbers[k : k + step], size) for k in range(0, len(numbers), step)]
    return turns


def _results(
    jobs: Sequence[Job], turn: Turn, crew: list[Any], watch: Watch
) -> Iterator[tuple[int, Any]]:
    (program, *inputs), size = jobs[turn.numbers[0]], turn.size
    shares = 1 if size > 1 else max(1, program.rows * program.lanes // _LEAST_SHARE)
    shape = Shape(size, tuple(crew[:shares]))
    watch("Compiling", np.array(turn.numbers), 0.0)
    compiled = compile_program(
        program.stages, (inputs[0], inputs[1]), shape, program.storable, crew
    )
    flow = Flow(program.stages, compiled, shape, watch)
    for first in range(0, len(turn.numbers), size):
        batch = _stack(jobs, turn.numbers[first : first + size], shape)
        for done in flow.push([batch], last=first + size >= len(turn.numbers)):
            raws = shape.unstack(done.carry, size)
            watch("Finishing", done.numbers, 1.0)
            yield from ((k, raw) for k, raw in zip(done.numbers, raws, strict=True) if k != PADDING)


def _stack(jobs: Sequence[Job], numbers: list[int], shape: Shape) -> Batch:
    spare = shape.members - len(numbers)
    members = [jobs[number][1:] for number in numbers + numbers[-1:] * spare]
    inputs = jax.tree.map(lambda *x: np.stack(x), *members) if shape.members > 1 else members[0]
    return Batch(np.array(numbers + [PADDING] * spare), *jax.device_put(inputs, shape.sharding))
