"""jaxstrat's own estimators in a study: checked, fitted and summarised on the device."""

import json
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstrat.data.checks import WHICH
from jaxstrat.data.traced import TracedTable
from jaxstrat.engine.compiler import (
    Function,
    compile_function,
    compile_program,
    remembered,
    signature,
)
from jaxstrat.engine.estimator import Estimator
from jaxstrat.engine.flow import Batch, Flow, Watch, take
from jaxstrat.engine.sizing import Footprint
from jaxstrat.errors import ModelError
from jaxstrat.results.columns import STATUS_TEXTS
from jaxstrat.simulation.answers import Answers
from jaxstrat.simulation.generation import Generator, Members
from jaxstrat.simulation.method import Method
from jaxstrat.simulation.runner import Run, Runner
from jaxstrat.simulation.streams import replication_key

_one_at_a_time = threading.Lock()


class _Checks:
    """Records the checks that `fit` would raise from."""

    def __init__(self) -> None:
        self.failed: list[Any] = [jnp.zeros(1, bool)]
        self.causes = [""]

    def __call__(self, bad: Any, message: str, names: Sequence[str] | None = None) -> None:
        cause = "refused: " + re.split(r"\.(?: |$)", message)[0]
        self.failed.append(jnp.any(bad)[None] if names is None else bad)
        self.causes += [cause.replace(WHICH, x) for x in [*map(repr, names or [])] or ["some rows"]]

    def first(self) -> Any:
        return jnp.argmax(jnp.concatenate(self.failed))


class BuiltIn(Runner):
    def __init__(self, name: str, method: Method, generator: Generator) -> None:
        super().__init__(name, method, generator)
        if len(self.tables) > 1:
            raise ModelError("This estimator reads one table.")
        columns = generator.tables[self.tables[0]]
        floats = np.zeros(generator.cell_shape.count(None))
        self._example = columns, np.zeros(2, np.uint32), np.uint32(0), floats
        factors = generator.design.factors
        self._factors = [name for name in method.takes(factors) if name not in columns]
        known = dict(zip(factors, generator.cell_shape, strict=True))
        assert isinstance(method.estimator, Estimator)
        self.estimator = method.estimator.given({name: known[name] for name in self._factors})
        self._prepare = jax.jit(self._arrays)
        self._preparation = Footprint.of(self._prepare, *self._example)
        self._inputs = self._prepare.eval_shape(*self._example)[:2]
        names = self.plan.names
        self.estimands = method.recorded(names.estimands, names.parameters, generator.truths)
        self.shape = self._fit_shape(self.plan.program.footprint(self._inputs))

    def _arrays(self, columns: Any, words: Any, replication: Any, floats: Any) -> Any:
        estimator, checks, rows = self.estimator, _Checks(), len(next(iter(columns.values())))
        values = self.generator.design.arguments(self.generator.cell_shape, floats)
        traced = [name for name in self._factors if isinstance(values[name], jax.Array)]
        columns = columns | {name: jnp.full(rows, values[name]) for name in traced}
        sample = estimator.read(TracedTable(columns, self.generator.levels[self.tables[0]], checks))
        self.plan = estimator.lower(sample.schema, self.method.effort)
        data = self.plan.arrays(sample.columns, sample.weight, checks)
        self.causes = checks.causes
        return jax.random.key_data(replication_key(words, replication)), data, checks.first()

    def _summarise(self, raw: Any, data: Any) -> Any:
        wanted = np.array([list(self.plan.names.reported).index(x) for x in self.estimands])
        return jnp.stack(self.plan.columns(raw, data, wanted)[:5], -1)

    def compiled(self) -> tuple[Function, Any, Function]:
        """Only the compiler keeps this code, so that a grid of many shapes cannot pile it up."""
        program, shape = self.plan.program, self.shape
        facts = self.method.settings(), self.generator.levels[self.tables[0]], self.estimands
        identity = json.dumps(facts, default=repr) if program.storable else None

        def once(function: Any, arguments: Any, one_by_one: bool = False) -> Function:
            build = partial(compile_function, function, shape, arguments, identity, one_by_one)
            known_as = identity or self, function.__name__, shape, signature(arguments)
            return remembered(known_as, build)

        prepare = once(self._prepare, self._example, self._preparation.factorises)
        stages = compile_program(program.stages, self._inputs, shape, program.storable)
        return prepare, stages, once(self._summarise, (stages[-1].returns, self._inputs[1]))

    def start(self, members: Members, watch: Watch) -> Run:
        return _Run(self, members, watch)

    def witness(self, members: Members) -> dict[str, Any]:
        def prepared() -> Iterator[Any]:
            for one, floats in zip(self.generator.on_host(members), members.floats, strict=True):
                yield self._prepare(one.tables[self.tables[0]], *self._example[1:3], floats)[1]

        return self.estimator.witness(prepared())


class _Run(Run):
    def __init__(self, runner: BuiltIn, members: Members, watch: Watch) -> None:
        self.runner, self.labels = runner, runner.labels(members)
        self.prepare, stages, self.summarise = runner.compiled()
        self.flow = Flow(runner.plan.program.stages, stages, runner.shape, watch)
        self.found = Answers(members.count, runner.estimands, STATUS_TEXTS.tolist())
        self.turn = nullcontext() if runner.plan.program.parallel else _one_at_a_time

    def push(self, batch: Batch, last: bool) -> None:
        pieces = list(self.runner.pieces(batch))
        with self.turn:
            for number, piece in enumerate(pieces, 1):
                self._store(self.flow.push(self._accepted(piece), last and number == len(pieces)))
            if last and not pieces:
                self._store(self.flow.push([], True))

    def _accepted(self, piece: Batch) -> list[Batch]:
        """A refused member's NaNs would keep the others waiting, so it makes way."""
        shape = self.runner.shape
        key, data, check = self.prepare(*piece.data, *shape.pick(self.labels, piece.numbers))
        batch, check = Batch(piece.numbers, key, data), np.atleast_1d(check)
        if not check.any():
            return [batch]
        for code in np.unique(check[check > 0]):
            self.found.fail(batch.numbers[batch.live & (check == code)], self.runner.causes[code])
        kept = np.flatnonzero(batch.live & (check == 0))
        return [take([batch], kept, shape)] if len(kept) else []

    def _store(self, batches: list[Batch]) -> None:
        for batch in batches:
            summary = np.asarray(self.summarise(batch.carry, batch.data))
            summary = summary.reshape(-1, *summary.shape[-2:])[batch.live]
            self.found.values[batch.numbers[batch.live]] = summary[..., :-1]
            self.found.codes[batch.numbers[batch.live]] = summary[..., -1]

    def answers(self, expected: Sequence[str]) -> Answers:
        return self.found
