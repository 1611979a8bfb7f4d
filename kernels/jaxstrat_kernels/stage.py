"""The seam between an estimator and the driver that runs it."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol

from jax import Array


class State(NamedTuple):
    """One data set's position in a stage."""

    lanes: Any  # chains or starts, on the leading axis
    shared: Any  # what every lane reads
    record: Any  # what only `advance` and `finish` touch
    done: Array
    progress: Array  # from 0 to 1


class Stage(Protocol):
    """Pure functions for one data set. An estimator lowers to a short sequence of stages.

    A chunk is `advance(state, work(state.lanes, state.shared, data), data)`. `work` is the part
    in which lanes never meet, so the driver may spread it over cores and devices. A stage that may
    be done from `init` can set `often_skipped`, and its chunk is then compiled only when needed.
    """

    @property
    def label(self) -> str:
        """What the progress bar calls this stage."""

    def init(self, key: Array, data: Any, earlier: Any) -> State:
        """Start from the result of the stage before, which is None for the first."""

    def work(self, lanes: Any, shared: Any, data: Any) -> Any:
        """Do one bounded chunk of work. Everything returned has the lanes on its leading axis."""

    def advance(self, state: State, worked: Any, data: Any) -> State:
        """Pool what the lanes did, and set `done`."""

    def finish(self, state: State, data: Any) -> Any:
        """The stage's result."""


class Fallback(ABC):
    """Marks a `Stage` that only some data sets need, and that is compiled when the first one does.

    Its result is shaped like that of the stage before, which the other data sets keep.
    """

    @abstractmethod
    def wanted(self, earlier: Any) -> Array:
        """The flag in the earlier result that calls for it. Reading that must compute nothing."""


class Pass(ABC):
    """A stage that is short enough to be one chunk, and has no lanes."""

    label: ClassVar[str]

    @abstractmethod
    def run(self, key: Array, data: Any, earlier: Any) -> Any:
        """The stage's result, from that of the stage before."""
