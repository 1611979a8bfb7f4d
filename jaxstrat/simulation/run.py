"""`simulate`: check the request against the folder, then do what the folder lacks."""

import math
import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from jaxstrat.engine.estimator import single_blas_thread
from jaxstrat.errors import ModelError, as_texts, listed, require_choice, require_whole
from jaxstrat.results.files import locked
from jaxstrat.simulation import changes, performance, records, schedule
from jaxstrat.simulation.chunk import Setup
from jaxstrat.simulation.generation import FIXED_KEY, Design, Segment
from jaxstrat.simulation.grid import Grid, shape_of
from jaxstrat.simulation.manifest import Manifest, Planned
from jaxstrat.simulation.method import Method
from jaxstrat.simulation.store import Store
from jaxstrat.simulation.study import Study
from jaxstrat.simulation.trial import try_out

MAX_REPLICATIONS = 2**32 - 1
_HEAD_START = 16  # shapes
_RESERVED = {*records.COLUMNS, *performance.COLUMNS, "planned", "count", "key", "rng", FIXED_KEY}


def simulate(
    design: Callable[..., Any],
    *,
    estimators: Mapping[str, Any],
    replications: int,
    grid: Any = None,
    seed: int = 0,
    out: str | Path | None = None,
    common: Sequence[str] = (),
    client: Any = None,
    shard: str | None = None,
    time_limit: float | None = None,
    progress: bool = True,
) -> Study:
    """Run a Monte Carlo study, or whatever part of it `out` does not hold yet.

    Args:
        design: A JAX function from a key and the grid's factors to columns and the truth.
        estimators: By name: jaxstrat's estimators, JAX functions, or either in a `Method`.
        replications: In each cell.
        grid: {factor: values} for every combination, or a list or data frame of those.
        seed: With a cell's values and a replication's number, it fixes the random numbers.
        out: The folder for the results. Without one, they last as long as the `Study`.
        common: Factors across whose values a replication keeps the same random numbers.
        client: A Dask client, or a scheduler's address.
        shard: "i/n" to do only the i-th of n parts, counting from 1.
        time_limit: Seconds after which no more work begins.
        progress: Whether to show progress on standard error.
    """
    deadline = time.monotonic() + _seconds(time_limit)
    seed = require_whole("seed", seed, 0, 2**128)
    count = require_whole("replications", replications, 1, MAX_REPLICATIONS)
    start, stop = _part(shard, count)
    if not callable(design):
        raise ModelError(f"The design must be a function, not {design!r}.")
    if shard is not None and out is None:
        raise ModelError("Shards must share a folder: give `out`.")
    scratch = tempfile.TemporaryDirectory(prefix="jaxstrat-") if out is None else None
    folder = Path(scratch.name if scratch else out).expanduser()  # type: ignore[arg-type]

    cells, methods, common = Grid.of(grid), _methods(estimators), as_texts("common", common)
    if (known := Manifest.find(folder)) is not None:
        changes.require_same_streams(known, seed, cells.factors, common)
        cells = cells.ordered_like(list(known.factors))
    source = Design(design, cells.factors, seed, common)
    planned = _planned(source, cells, methods, count)

    wanted = defaultdict(list)
    for name, own in planned.items():
        for cell in own:
            wanted[Segment(cell, start, stop)].append(name)
    shapes = Counter(shape_of(cells.factors, segment.cell) for segment in wanted)
    hire = schedule.local_workers() if client is None else schedule.dask_workers(client)
    with single_blas_thread(), hire as workers:
        each = (stop - start) / workers.count()
        with Setup(source, methods, {shape: n * each for shape, n in shapes.items()}) as setup:
            store = _register(folder, setup, cells, planned, workers)
            if backlogs := schedule.missing(setup, wanted, store):
                schedule.work_off(setup, backlogs, store, workers, deadline, progress)
    Store(folder, seed).tidy()
    cut_short = any(backlog.waiting for backlog in backlogs)
    return Study(folder, cells, planned, seed, common, cut_short, design, scratch)


def _seconds(time_limit: Any) -> float:
    if time_limit is None:
        return math.inf
    if not (isinstance(time_limit, int | float) and time_limit >= 0):
        raise ModelError(f"`time_limit` must be a number of seconds, not {time_limit!r}.")
    return float(time_limit)


def _part(shard: Any, replications: int) -> tuple[int, int]:
    """Each shard takes the same replications of every cell, so all have about as much to do."""
    match = re.fullmatch(r"(\d+)/(\d+)", "1/1" if shard is None else str(shard).strip())
    number, count = map(int, match.groups()) if match else (0, 0)
    if not 1 <= number <= count:
        raise ModelError(f'`shard` must be "i/n", with i from 1 to n, not {shard!r}.')
    return replications * (number - 1) // count, replications * number // count


def _methods(estimators: Any) -> dict[str, Method]:
    named = isinstance(estimators, Mapping) and all(isinstance(x, str) for x in estimators)
    if not named or not estimators:
        raise ModelError("`estimators` must be a dict from names to estimators.")
    return {k: one if isinstance(one, Method) else Method(one) for k, one in estimators.items()}


def _planned(design: Design, grid: Grid, methods: Mapping[str, Method], count: int) -> Planned:
    if taken := _RESERVED.intersection(grid.factors):
        raise ModelError(f"A study has its own use for {listed(sorted(taken))}. Rename the factor.")
    for name in design.common:
        require_choice("factor called", name, grid.factors)
    used, planned = set(design.takes), {}
    for name, method in methods.items():
        try:
            used.update(method.takes(grid.factors), method.conditions(grid.factors))
            planned[name] = dict.fromkeys(method.cells(grid), count)
        except ModelError as error:
            raise ModelError(f"In the estimator {name!r}: {error}") from None
        if not planned[name]:
            raise ModelError(f"The estimator {name!r} applies in no cell. See its `where`.")
    if unused := [name for name in grid.factors if name not in used]:
        raise ModelError(f"Neither the design nor an estimator takes the factor {listed(unused)}.")
    return planned


def _register(
    folder: Path, setup: Setup, grid: Grid, planned: Planned, workers: schedule.Workers
) -> Store:
    """Add the request to the manifest. Every mistake is found before anything is written."""
    design, before = setup.design, Manifest.find(folder)
    manifest = deepcopy(before) or Manifest(design.seed, grid.factors, list(design.common))
    changes.require_same_streams(manifest, design.seed, grid.factors, design.common)
    if list(manifest.factors) != list(grid.factors):
        raise ModelError(f"Another run has just begun {folder}. Run this one again.")
    for shape in list(setup.workload)[:_HEAD_START]:
        setup.workshop(shape).generator.compiled  # noqa: B018  (they compile side by side)
    changes.require_same_design(setup, manifest.witnesses)
    known, store = set(manifest.cells), Store(folder, design.seed)
    manifest.witnesses += changes.design_witnesses(setup, [c for c in grid.cells if c not in known])
    for name, cells in planned.items():
        try_out(setup, name, list(cells), workers)
        if name not in manifest.estimators:
            manifest.estimators[name] = changes.describe_estimator(setup, name, next(iter(cells)))
            continue
        changes.require_same_estimator(setup, name, manifest.estimators[name], store, workers)
        manifest.estimators[name]["code"] = setup.methods[name].fingerprint()
    manifest.plan(grid.cells, planned)
    if manifest == before:
        return store
    # The checks may take minutes, so the lock is held only to see that they still stand.
    with locked(folder):
        if Manifest.find(folder) == before:
            manifest.write(folder)
            return store
    return _register(folder, setup, grid, planned, workers)
