"""A progress bar on standard error, for terminals and notebooks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class Meter:
    """How far the jobs have come. Workers write to it and the main thread reads it."""

    def __init__(self, jobs: int) -> None:
        self.label = "Starting"
        self.fractions = np.zeros(jobs)

    def reporter(self, jobs: list[int]) -> Callable[[str, Any], None]:
        def report(label: str, fractions: Any) -> None:
            self.label = (
                label if len(self.fractions) == 1 else f"Fitting {len(self.fractions):,} tables"
            )
            self.fractions[jobs] = np.atleast_1d(fractions)[: len(jobs)]

        return report


@contextmanager
def show_progress(meter: Meter, wanted: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that redraws the bar."""
    if not (wanted and ((sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules)):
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
            task, description=meter.label, completed=min(meter.fractions.mean(), 0.99), refresh=True
        )
