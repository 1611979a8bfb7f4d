"""A progress bar on standard error, for terminals and notebooks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np


class Gauge(Protocol):
    @property
    def label(self) -> str: ...

    @property
    def fraction(self) -> float: ...


class Meter:
    """How far the jobs have come. Workers write to it and the main thread reads it."""

    def __init__(self, jobs: int) -> None:
        self.label, self.jobs = "Starting", jobs
        self._fractions = np.zeros(jobs + 1)  # padding writes to the last

    @property
    def fraction(self) -> float:
        return self._fractions[:-1].mean()

    def report(self, label: str, numbers: np.ndarray, fractions: Any) -> None:
        self.label = label if self.jobs == 1 else f"Fitting {self.jobs:,} tables"
        self._fractions[numbers] = fractions


def is_interactive() -> bool:
    return bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules


@contextmanager
def show_progress(meter: Gauge, wanted: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that redraws the bar."""
    if not (wanted and is_interactive()):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task(meter.label, total=1)
        yield lambda: bar.update(
            task, description=meter.label, completed=min(meter.fraction, 0.99), refresh=True
        )
