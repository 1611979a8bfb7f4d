"""What a study needs of each kind of estimator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from jaxstrat.engine.compiler import Shape
from jaxstrat.engine.flow import Batch, Watch, take
from jaxstrat.engine.sizing import Footprint
from jaxstrat.simulation.answers import Answers
from jaxstrat.simulation.generation import Generator, Members
from jaxstrat.simulation.method import Method


class Run(ABC):
    """One estimator at work on one chunk."""

    @abstractmethod
    def push(self, batch: Batch, last: bool) -> None:
        """Take the next replications, whose `data` are the design's tables."""

    @abstractmethod
    def answers(self, expected: Sequence[str]) -> Answers:
        """After the last batch. The `expected` estimands serve if no replication named any."""


class Runner(ABC):
    """An estimator made ready for one shape of cell. It compiles only when it first starts."""

    shape: Shape

    def __init__(self, name: str, method: Method, generator: Generator) -> None:
        self.name, self.method, self.generator = name, method, generator
        self.tables = method.tables_among(generator.tables)

    @abstractmethod
    def start(self, members: Members, watch: Watch) -> Run:
        """Begin a chunk."""

    def _fit_shape(self, footprint: Footprint) -> Shape:
        members, devices = self.generator.shape
        footprint.require_room(devices[0], "this estimator")
        return Shape(len(devices) * footprint.members(devices[0], members / len(devices)), devices)

    def labels(self, members: Members) -> tuple[np.ndarray, ...]:
        """Each member's stream for this estimator, its number, and its cell's floats."""
        words = members.streams(self.generator.design, f"estimator {self.name}")
        return words, members.replication, members.floats

    def pieces(self, batch: Batch) -> Iterator[Batch]:
        """The live members of the generator's batch, in batches of this estimator's size."""
        batch = batch._replace(data=[batch.data[name] for name in self.tables])
        live, size = np.flatnonzero(batch.live), self.shape.members
        if self.shape == self.generator.shape and len(live):
            yield batch
            return
        for first in range(0, len(live), size):
            yield take([batch], live[first : first + size], self.shape)
