"""Try a request out, so that a mistake stops it before the folder has heard of it."""

import time
from collections.abc import Sequence

from jaxstrat.errors import ModelError, listed
from jaxstrat.simulation.answers import ERROR, NOT_RETURNED
from jaxstrat.simulation.chunk import Chunk, Setup
from jaxstrat.simulation.generation import Segment
from jaxstrat.simulation.grid import Cell, shape_of
from jaxstrat.simulation.schedule import Workers

_STEP, _MOST, _PATIENCE = 4, 100, 10.0  # replications of a Python function, and seconds


def try_out(setup: Setup, name: str, cells: Sequence[Cell], workers: Workers) -> None:
    """Tracing at each shape tries compiled code. Python must be run."""
    factors, method = setup.design.factors, setup.methods[name]
    for cell in {shape_of(factors, cell): cell for cell in cells}.values():
        runner = setup.workshop(cell).runner(name)
        if not runner.generator.footprint.draws and not {"key", "rng"} & {*method.takes(factors)}:
            raise ModelError(
                "The design draws nothing from its key, so every replication would be the same. "
                "It is compiled once: take random numbers from jax.random, not from NumPy."
            )
    if method.python:
        setup.estimands[name] = _estimands(setup, name, cells[0], workers)


def _estimands(setup: Setup, name: str, cell: Cell, workers: Workers) -> list[str]:
    """Call a Python function until it has returned something, and all that its `Method` names."""
    method, began = setup.methods[name], time.monotonic()
    named, seen = {*method.record, *method.targets}, dict[str, None]()
    for start in range(0, _MOST, _STEP):
        rows = workers.run(setup, Chunk([Segment(cell, start, start + _STEP)], (name,))).to_pylist()
        failed = ERROR, NOT_RETURNED
        seen |= {row["estimand"]: None for row in rows if not row["status"].startswith(failed)}
        if (seen and named <= seen.keys()) or time.monotonic() - began > _PATIENCE:
            break
    try:
        if not seen and not (named and rows[0]["status"] == NOT_RETURNED):
            raise ModelError(
                f"It failed on each of its first {start + _STEP} replications, with "
                f"{rows[0]['status']!r}. If it is meant to fail so often, let it return NaN."
            )
        if absent := sorted(named - seen.keys()):
            raise ModelError(
                f"It did not return {listed(absent)} in its first {start + _STEP} replications. "
                "Correct the name, or return NaN where there is no estimate."
            )
        return method.recorded(list(seen), (), setup.workshop(cell).generator.truths)
    except ModelError as error:
        raise ModelError(f"In the estimator {name!r}: {error}") from None
