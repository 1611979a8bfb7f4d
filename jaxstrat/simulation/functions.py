"""Users' functions as estimators: JAX on the device, or ordinary Python on data frames."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat.data.table import PRESENT
from jaxstrat.engine.compiler import Function, Shape, compile_function
from jaxstrat.engine.flow import Batch, Watch
from jaxstrat.engine.sizing import Footprint
from jaxstrat.errors import DataError, ModelError, unknown
from jaxstrat.simulation.answers import ERROR, NOT_RETURNED, OK, Answers, interpret
from jaxstrat.simulation.calls import tracing
from jaxstrat.simulation.generation import Generator, Members
from jaxstrat.simulation.method import Method
from jaxstrat.simulation.rows import widened
from jaxstrat.simulation.runner import Run, Runner
from jaxstrat.simulation.streams import replication_key

_one_at_a_time = threading.Lock()  # outside code, such as a bridge to R, is rarely thread-safe


class _Columns(Mapping[str, Any]):
    """A table in 64 bits, which notices whether its mask is read."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self.columns, self.ignores_mask = columns, PRESENT in columns

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise DataError(unknown("column", name, self.columns))
        self.ignores_mask &= name != PRESENT
        return widened(self.columns[name])

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


class JaxFunction(Runner):
    def __init__(self, name: str, method: Method, generator: Generator) -> None:
        super().__init__(name, method, generator)
        tables, words = [generator.tables[table] for table in self.tables], np.zeros(2, np.uint32)
        self._example = tables, words, words[0], np.zeros(generator.cell_shape.count(None))
        self._traced = jax.jit(self._estimate)
        with tracing("A function", "For ordinary Python, use Method(function, python=True)."):
            self._footprint = Footprint.of(self._traced, *self._example)
        self.shape = self._fit_shape(self._footprint)

    def _estimate(self, tables: list[Any], words: Any, replication: Any, floats: Any) -> Any:
        design, function = self.generator.design, self.method.estimator
        offered = design.arguments(self.generator.cell_shape, floats)
        offered["key"] = replication_key(words, replication)
        arguments = {name: offered[name] for name in self.method.takes(design.factors)}
        views = list(map(_Columns, tables))
        results = interpret(function(*views, **arguments), jnp)  # type: ignore[operator]
        if any(view.ignores_mask for view in views):
            raise ModelError(
                f"Some of the table's rows are absent, so the function must read {PRESENT!r} and "
                "leave the others out."
            )
        self.estimands = self.method.recorded(list(results), (), self.generator.truths)
        return jnp.array([results[name] for name in self.estimands])

    @cached_property
    def compiled(self) -> Function:
        one_by_one = self._footprint.factorises
        return compile_function(self._traced, self.shape, self._example, one_by_one=one_by_one)

    def start(self, members: Members, watch: Watch) -> Run:
        return _JaxRun(self, members)


class _JaxRun(Run):
    def __init__(self, runner: JaxFunction, members: Members) -> None:
        self.runner, self.estimate = runner, runner.compiled
        self.labels = runner.labels(members)
        self.found = Answers(members.count, runner.estimands)

    def push(self, batch: Batch, last: bool) -> None:
        for piece in self.runner.pieces(batch):
            labels = self.runner.shape.pick(self.labels, piece.numbers)
            values = np.asarray(self.estimate(piece.data, *labels))
            values = values.reshape(-1, *values.shape[-2:])
            self.found.values[piece.numbers[piece.live]] = values[piece.live]

    def answers(self, expected: Sequence[str]) -> Answers:
        return self.found


class PythonFunction(Runner):
    def __init__(self, name: str, method: Method, generator: Generator) -> None:
        super().__init__(name, method, generator)
        self.shape = Shape(1, generator.shape.devices)

    def start(self, members: Members, watch: Watch) -> Run:
        return _PythonRun(self, members, watch)


class _PythonRun(Run):
    def __init__(self, runner: PythonFunction, members: Members, watch: Watch) -> None:
        self.runner, self.members, self.watch = runner, members, watch
        self.words = runner.labels(members)[0]
        self.takes = runner.method.takes(runner.generator.design.factors)
        self.results: dict[int, dict[str, tuple[list[Any], str]]] = {}
        self.errors: dict[int, str] = {}

    def push(self, batch: Batch, last: bool) -> None:
        generator = self.runner.generator
        wanted = {name: batch.data[name] for name in self.runner.tables}
        used = len(np.trim_zeros(batch.live, "b"))
        for number, tables in zip(
            batch.numbers, generator.shape.unstack(wanted, used), strict=False
        ):
            if number >= 0:
                self.watch(self.runner.name, number, 0.0)
                self._call(number, [generator.frame(name, tables[name]) for name in wanted])

    def _call(self, number: int, frames: list[Any]) -> None:
        members, factors = self.members, self.runner.generator.design.factors
        offered = dict(zip(factors, members.cells[members.segment[number]], strict=True))
        offered["rng"] = np.random.default_rng([*self.words[number], members.replication[number]])
        function: Any = self.runner.method.estimator
        try:
            with _one_at_a_time:
                returned = function(*frames, **{name: offered[name] for name in self.takes})
            parts = {} if returned is None else interpret(returned, np)
        except (MemoryError, ImportError):  # faults of the machine, which are no results
            raise
        except Exception as error:
            reason = "".join(str(error).splitlines()[:1])[:200]
            self.errors[number] = f"{ERROR}{type(error).__name__}: {reason}"
            return
        statuses = returned["status"] if "status" in getattr(returned, "columns", ()) else {}
        self.results[number] = {k: (x, str(statuses.get(k, OK))) for k, x in parts.items()}

    def answers(self, expected: Sequence[str]) -> Answers:
        names = list(dict.fromkeys(name for result in self.results.values() for name in result))
        found = Answers(self.members.count, self.runner.method.record or names or expected)
        found.fail(slice(None), NOT_RETURNED)
        for number, result in self.results.items():
            for place, name in enumerate(found.estimands):
                if name in result:
                    found.values[number, place] = result[name][0]
                    found.codes[number, place] = found.code(result[name][1])
        for number, error in self.errors.items():
            found.fail(number, error)
        return found
