"""How an estimator takes part in a study."""

import dataclasses
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import CodeType
from typing import Any

import jax
import numpy as np

from jaxstrat.engine.estimator import Effort, Estimator
from jaxstrat.errors import ModelError, as_texts, listed, require_choice
from jaxstrat.simulation.calls import names_taken
from jaxstrat.simulation.grid import Cell, Grid
from jaxstrat.simulation.rows import UNNAMED


@dataclass(frozen=True)
class Method:
    """An estimator, with what a study must know to apply it.

    Args:
        estimator: One of jaxstrat's, or a function from tables to {estimand: result}.
        python: Whether the function is ordinary Python on data frames, not JAX on arrays.
        tables: Which of the design's tables it reads, if there are several.
        where: The cells in which it applies, as {factor: values} or a function of factors.
        targets: The name of the truth that an estimand aims at, where that is not its own.
        record: The estimands and parameters to keep. By default, the estimands and any
            parameter that has a truth.
        ess, chains, max_draws: As for `fit`.
    """

    estimator: Estimator | Callable[..., Any]
    _: KW_ONLY
    python: bool = False
    tables: Sequence[str] = ()
    where: Mapping[str, Any] | Callable[..., bool] | None = None
    targets: Mapping[str, str] = field(default_factory=dict)
    record: Sequence[str] = ()
    ess: int = Effort.ess
    chains: int | None = None
    max_draws: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.estimator, type) or not (self.is_built_in or callable(self.estimator)):
            raise ModelError(f"Expected an estimator or a function, not {self.estimator!r}.")
        require_choice("setting of `python` called", self.python, (True, False))
        if self.python and self.is_built_in:
            raise ModelError("`python=True` is for functions; jaxstrat's estimators are compiled.")
        if self.effort != Effort() and not self.is_built_in:
            raise ModelError("`ess`, `chains` and `max_draws` apply only to jaxstrat's samplers.")
        if not isinstance(self.targets, Mapping):
            raise ModelError("`targets` must be a dict from estimands to the names of truths.")
        for name in ("tables", "record"):
            object.__setattr__(
                self, name, tuple(dict.fromkeys(as_texts(name, getattr(self, name))))
            )

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.estimator, Estimator)

    @property
    def effort(self) -> Effort:
        return Effort(self.ess, self.chains, self.max_draws)

    def takes(self, factors: Collection[str]) -> list[str]:
        """The arguments that it wants besides its tables."""
        if isinstance(self.estimator, Estimator):
            return [name for name in factors if name in self.estimator.arguments]
        extra = "rng" if self.python else "key"
        return names_taken(self.estimator, "The function", len(self.tables) or 1, factors, extra)

    def conditions(self, factors: Collection[str]) -> list[str]:
        """The factors that decide where it applies."""
        if callable(self.where):
            return names_taken(self.where, "`where`", 0, factors)
        return list(self.where or {})

    def cells(self, grid: Grid) -> list[Cell]:
        if not callable(self.where):
            return grid.select(self.where, strict=False)
        names, named = self.conditions(grid.factors), zip(grid.cells, grid.records(), strict=True)
        return [cell for cell, values in named if self.where(**{k: values[k] for k in names})]

    def tables_among(self, available: Collection[str]) -> tuple[str, ...]:
        if not self.tables and len(available) > 1:
            raise ModelError(
                f"The design has the tables {listed(available)}. Say which to read, with "
                "jaxstrat.Method(estimator, tables=[...])."
            )
        for name in self.tables:
            require_choice("table called", name, [one for one in available if one != UNNAMED])
        return tuple(self.tables or available)

    def target(self, estimand: str) -> str:
        return self.targets.get(estimand, estimand)

    def recorded(
        self, estimands: Sequence[str], parameters: Sequence[str], truths: Collection[str]
    ) -> list[str]:
        """What to keep, once it is certain that no misspelling has parted it from its truth."""
        known = list(dict.fromkeys([*estimands, *parameters]))
        for name in (*self.record, *self.targets):
            require_choice("estimand or parameter called", name, known)
        for name in self.targets.values():
            require_choice("truth in the design called", name, truths)
        aimed = [name for name in known if self.target(name) in truths]
        if truths and not aimed and not self.record:
            raise ModelError(
                f"It estimates {listed(known, 20)}, but the design's truths are {listed(truths)}. "
                "Match them with jaxstrat.Method(estimator, targets={estimand: truth}), or name "
                "what to keep without a truth in `record`."
            )
        return list(self.record or dict.fromkeys([*estimands, *aimed]))

    def fingerprint(self) -> str:
        """Changes with a function's own code, though not with what it calls or reads."""
        code = getattr(self.estimator, "__code__", None)
        return hashlib.sha256(repr(code and _instructions(code)).encode()).hexdigest()[:16]

    def settings(self) -> dict[str, Any]:
        """All but `where` that is not at its default, as JSON, by dotted names."""
        return _flatten(dataclasses.replace(self, where=None), "")


def _instructions(code: CodeType) -> Any:
    parts = [_instructions(x) if isinstance(x, CodeType) else x for x in code.co_consts]
    ordered = [sorted(map(repr, x)) if isinstance(x, frozenset) else x for x in parts]
    return code.co_code, code.co_names, ordered


def _flatten(value: Any, path: str) -> dict[str, Any]:
    """Leaving defaults out lets a later release add settings without seeming a change."""
    parts: Any = None
    if hasattr(value, "log_prob"):  # a NumPyro distribution
        leaves = [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(value)]
        return {path: [type(value).__name__, *leaves]}
    if dataclasses.is_dataclass(value) and not callable(value):
        parts = {"": type(value).__name__} | {
            one.name: getattr(value, one.name)
            for one in dataclasses.fields(value)
            if getattr(value, one.name) != one.default
        }
        # An empty list in place of a word, as in `slopes=[]`, must not vanish.
        worded = (one.name for one in dataclasses.fields(value) if isinstance(one.default, str))
        parts |= {name: parts[name] or "nothing" for name in worded if name in parts}
    elif isinstance(value, Mapping | list | tuple):
        parts = value if isinstance(value, Mapping) else dict(enumerate(value))
    if parts is None:
        plain = value.item() if isinstance(value, np.generic) else value
        return {path: "a function" if callable(value) else plain}
    named = ((f"{path}.{name}".strip("."), part) for name, part in parts.items())
    return {key: x for name, part in named for key, x in _flatten(part, name).items()}
