"""The estimator that wraps a user's NumPyro model."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np

from jaxstrat.custom.target import STARTS, NumPyroTarget
from jaxstrat.data.checks import Refuse, require_finite
from jaxstrat.data.sample import Sample, Schema
from jaxstrat.data.table import PRESENT, Table
from jaxstrat.engine import methods
from jaxstrat.engine.compiler import kernel_settings
from jaxstrat.engine.estimator import Effort, Estimator
from jaxstrat.engine.sizing import Footprint
from jaxstrat.errors import ModelError, require_choice
from jaxstrat.results.columns import Columns, columns_of
from jaxstrat.results.fit import Fit
from jaxstrat.results.tables import tabulate
from jaxstrat_kernels.inference.modes import Accuracy

# Nothing is known of the model's scales, so the probe is short and the warm-up long.
_ACCURACY = Accuracy(decrement=1e-9, probe=1e-6, flat=0.0)
_LEAST_WARMUP = 12
_METHODS = ("auto", "hmc", "nuts", "tempered")
_WHOLE_TABLE = ("data", "df", "table")


@dataclass(frozen=True)
class NumPyroModel(Estimator):
    """Sample any NumPyro model with continuous parameters.

    Each argument of `model` gets the column of that name as an array; one called `data`, `df` or
    `table` gets a dict of columns. A model without arguments needs no table.
    """

    model: Callable[..., Any]
    _: KW_ONLY
    method: Literal["auto", "hmc", "nuts", "tempered"] = "auto"

    def __post_init__(self) -> None:
        if not callable(self.model):
            raise ModelError(f"NumPyroModel takes a function, not {self.model!r}.")
        require_choice("method for a NumPyro model called", self.method, _METHODS)

    def fit(self, table: Any = None, **options: Any) -> Fit:
        return super().fit({"": [0]} if table is None else table, **options)

    @cached_property
    def _arguments(self) -> list[inspect.Parameter]:
        named = inspect.signature(self.model).parameters.values()
        return [p for p in named if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]

    @property
    def arguments(self) -> list[str]:
        return [parameter.name for parameter in self._arguments]

    def given(self, constants: Mapping[str, Any]) -> "NumPyroModel":
        def model(**columns: Any) -> Any:
            # Absent rows are 0, so the largest entry is the constant.
            traced = {k: x[jax.numpy.argmax(abs(x))] for k, x in columns.items() if k in constants}
            return self.model(**{**columns, **constants, **traced})

        left = [p for p in self._arguments if constants.get(p.name) is None]
        model.__signature__ = inspect.Signature(left)  # type: ignore[attr-defined]
        return replace(self, model=model)

    def call(self, columns: Mapping[str, Any]) -> Any:
        arguments = {p.name: columns[p.name] for p in self._arguments if p.name in columns}
        arguments |= {p.name: columns for p in self._arguments if p.name in _WHOLE_TABLE}
        return self.model(**arguments)

    def read(self, table: Table) -> Sample:
        columns = _ColumnsOnDemand(table)
        for argument in self._arguments:
            optional = argument.default is not argument.empty and argument.name not in table
            if not optional and argument.name not in _WHOLE_TABLE:
                columns.__missing__(argument.name)
        if any(argument.name in _WHOLE_TABLE for argument in self._arguments):
            self.target(columns)  # tracing the model reads the columns that it uses
        if table.masked and PRESENT not in columns:
            raise ModelError(
                f"Some of the table's rows are absent, so the model must read {PRESENT!r} and "
                "mask the others."
            )
        return Sample.of(table, dict(columns)).expanded()

    def witness(self, prepared: Iterable[Any]) -> dict[str, list[float]]:
        """The log density's slope at a fixed point, which a prior moves, and what it reports."""
        samples = list(prepared)
        target = self.target(samples[0])
        point: Any = 0.5 * np.cos(np.arange(target.size))
        slope = jax.jit(lambda data: target.log_density(point, data)[1] @ point)
        report = jax.jit(lambda data: target.report(point, data).sum())
        return {
            "the log density": [float(slope(columns)) for columns in samples],
            "what is reported": [float(report(columns)) for columns in samples],
        }

    def target(self, columns: Mapping[str, Any]) -> NumPyroTarget:
        with kernel_settings():
            return NumPyroTarget.of(self.call, columns)

    def lower(self, schema: Schema, effort: Effort) -> "_Plan":
        return _Plan(self, schema, effort)


class _ColumnsOnDemand(dict[str, Any]):
    """Unused columns, which may hold text or gaps, are never read."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def __missing__(self, name: str) -> np.ndarray:
        values = self.table.numbers(name)
        self[name] = values.astype(int) if self.table.is_integer(name) else values
        return self[name]


class _Plan:
    def __init__(self, settings: NumPyroModel, schema: Schema, effort: Effort) -> None:
        self.settings, self.effort = settings, effort
        shapes = {
            name: jax.ShapeDtypeStruct((schema.rows,), dtype) for name, dtype in schema.columns
        }
        found = []

        def evaluate(columns: Mapping[str, Any]) -> Any:
            found.append(target := settings.target(columns))
            return target.log_density(jax.numpy.zeros(target.size), columns)

        try:
            with kernel_settings():
                footprint = Footprint.of(evaluate, shapes)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise ModelError(
                "The model gets its columns as traced JAX arrays, so it must use jax.numpy on "
                f"them, and no shape may depend on their values. {str(error).splitlines()[0]}"
            ) from error
        self.target = found[0]
        self.names = self.target.names
        program = methods.program(
            self.target,
            settings.method,
            effort,
            rows=max(schema.rows, 1024),  # a model may close over data of any size
            starts=STARTS,
            storable=False,
            accuracy=_ACCURACY,
            least_warmup=_LEAST_WARMUP,
        )
        self.program = replace(program, parallel=not footprint.factorises)

    def arrays(self, columns: Mapping[str, Any], weight: Any, refuse: Refuse) -> Any:
        for name, values in columns.items():
            require_finite(values, name, refuse)
        return dict(columns)

    def columns(self, raw: Any, data: Any, wanted: Any) -> Columns:
        return columns_of(raw, wanted)

    def result(self, raw: Any, data: Any, sample: Sample) -> Fit:
        return Fit(
            title=f"NumPyro model {getattr(self.settings.model, '__name__', '')}".strip(),
            method=self.settings.method,
            assumptions=(),
            rows=len(sample.labels) if data else 0,
            units=sample.units if data else 0,
            **tabulate(raw, columns_of(raw), self.names, self.effort.ess),
        )
