"""Run batches of jobs chunk by chunk, on every core or device."""

import math
import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstrat.engine.compiler import (
    Function,
    Shape,
    compile_program,
    cores,
    kernel_settings,
    signature,
)
from jaxstrat.engine.progress import Meter, show_progress
from jaxstrat_kernels.stage import Pass, Stage

# Rows evaluated at once, over all members and lanes: what a CPU's cache holds or a GPU needs.
_CPU_WIDTH, _ACCELERATOR_WIDTH = 2**13, 2**24
_LEAST_SHARE = 2**13  # a thread with fewer rows than this spends its time on hand-overs


@dataclass(frozen=True)
class Program:
    stages: tuple[Stage | Pass, ...]
    rows: int  # that one lane evaluates, padding included
    lanes: int  # in the widest stage
    storable: bool = True  # whether the kernels' source and the stages' repr fix the compiled code
    parallel: bool = True  # whether several threads may run it at once


class Job(NamedTuple):
    program: Program
    key: np.ndarray
    data: Any


class Batch(NamedTuple):
    numbers: list[int]  # of its jobs
    size: int  # with padding


def workers() -> list[Any]:
    """The device of each thread: one thread to a device, or one to each core of a lone CPU."""
    devices = jax.local_devices()
    if len(devices) > 1 or devices[0].platform != "cpu":
        return devices
    return devices * cores()


def run(jobs: Sequence[Job], progress: bool = True) -> list[Any]:
    """Each job's result, as NumPy arrays. Ctrl-C stops the run at the end of a chunk."""
    devices = workers() if all(job.program.parallel for job in jobs) else workers()[:1]
    batches = _batches(jobs, devices)
    results: list[Any] = [None] * len(jobs)
    meter, stop = Meter(len(jobs)), threading.Event()
    # Batches take one worker each; with workers to spare, a batch spreads its lanes over several.
    crew_size = max(1, len(devices) // max(1, len(batches)))
    crews: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
    for first in range(0, len(devices) - crew_size + 1, crew_size):
        crews.put(devices[first : first + crew_size])

    def run_batch(batch: Batch) -> None:
        crew = crews.get()
        try:
            members = [jobs[number] for number in batch.numbers]
            with kernel_settings():
                raws = _run_batch(members, batch.size, crew, meter.reporter(batch.numbers), stop)
            for number, raw in zip(batch.numbers, raws, strict=False):
                results[number] = raw
        finally:
            crews.put(crew)

    with show_progress(meter, progress) as refresh, ThreadPoolExecutor(crews.qsize()) as pool:
        try:
            pending = {pool.submit(run_batch, batch) for batch in batches}
            while pending:
                finished, pending = wait(pending, 0.1, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                refresh()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return results


def _batches(jobs: Sequence[Job], devices: list[Any]) -> list[Batch]:
    """Group the jobs that share compiled code, in batches of one size for each group."""
    groups = defaultdict(list)
    for number, job in enumerate(jobs):
        groups[job.program, signature(job.data)].append(number)
    width = _CPU_WIDTH if devices[0].platform == "cpu" else _ACCELERATOR_WIDTH
    batches = []
    for (program, _), numbers in groups.items():
        fits = width // (max(program.rows, 64) * program.lanes)
        size = 2 ** int(math.log2(max(1, min(fits, len(numbers) / len(devices)))))
        batches += [Batch(numbers[i : i + size], size) for i in range(0, len(numbers), size)]
    return batches


def _run_batch(
    jobs: list[Job],
    size: int,
    crew: list[Any],
    report: Callable[[str, Any], None],
    stop: threading.Event,
) -> list[Any]:
    program, inputs = jobs[0].program, [(job.key, job.data) for job in jobs]
    if size > 1:
        inputs += inputs[-1:] * (size - len(jobs))
        inputs = [jax.tree.map(lambda *leaves: np.stack(leaves), *inputs)]
    most_shares = (
        1 if size > 1 else max(1, min(len(crew), program.rows * program.lanes // _LEAST_SHARE))
    )
    crew = crew[:most_shares]

    report("Compiling", 0.0)
    shape = Shape(size, tuple(crew))
    compiled = compile_program(program.stages, inputs[0], shape, program.storable)
    copies = {device: jax.device_put(inputs[0], device) for device in set(crew)}
    key, data = copies[crew[0]]
    result = None
    with ThreadPoolExecutor(len(crew)) as helpers:
        for stage, functions in zip(program.stages, compiled, strict=True):
            if isinstance(functions, Function):
                if stop.is_set():
                    return []
                report(stage.label, 0.0)
                result = jax.block_until_ready(functions(key, data, result))
                continue
            shares = [(work, copies[d][1]) for work, d in zip(functions.work, crew, strict=False)]
            state = functions.init(key, data, result)
            while not np.asarray(state.done).all():
                if stop.is_set():
                    return []
                state = functions.advance(state, _work(shares, state, helpers), data)
                report(stage.label, np.where(state.done, 1.0, state.progress))
            result = functions.finish(state, data)
    report("Finishing", 1.0)
    result = jax.device_get(result)
    if size == 1:
        return [result]
    leaves, structure = jax.tree.flatten(result)
    return [jax.tree.unflatten(structure, own) for own in zip(*leaves, strict=True)]


def _work(shares: list[tuple[Any, Any]], state: Any, helpers: ThreadPoolExecutor) -> Any:
    """One chunk of work, with the lanes divided between the `shares`."""
    if len(shares) == 1:
        work, data = shares[0]
        return work(state.lanes, state.shared, data)
    lanes, shared = jax.tree.map(np.asarray, (state.lanes, state.shared))
    count = len(jax.tree.leaves(lanes)[0]) // len(shares)

    def share(number: int) -> Any:
        work, data = shares[number]
        own = jax.tree.map(lambda leaf: leaf[number * count : (number + 1) * count], lanes)
        with kernel_settings():
            return jax.tree.map(np.asarray, work(own, shared, data))

    others = helpers.map(share, range(1, len(shares)))
    return jax.tree.map(lambda *parts: np.concatenate(parts), share(0), *others)
