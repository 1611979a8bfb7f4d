"""Principal strata, and the table of observed groups against them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import pandas as pd

from jaxstrat.data.table import Binary, as_binary, name_of
from jaxstrat.errors import ModelError, listed, require_choice

Monotone = Literal["increasing", "decreasing"] | None
MAX_INTERMEDIATES = 6
_RULED_OUT = {"increasing": "10", "decreasing": "01", None: None}


@dataclass(frozen=True)
class Intermediate:
    """A binary variable measured after assignment.

    `monotone` says that assignment can only raise it, or only lower it. With `defined_if`, it
    exists only where that earlier intermediate is 1.
    """

    column: Binary
    monotone: Monotone = None
    defined_if: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "column", as_binary(self.column, "An intermediate"))
        require_choice("kind of monotonicity", self.monotone, _RULED_OUT)

    @property
    def name(self) -> str:
        return name_of(self.column)


class Stratum(NamedTuple):
    name: str
    pairs: tuple[str, ...]  # each intermediate under control then treatment: "0", "1" or "*"

    @property
    def label(self) -> str:
        return "/".join(self.pairs)

    def seen_in(self, arm: int) -> str:
        return "".join(pair[arm] for pair in self.pairs)


class Group(NamedTuple):
    """What can be seen of a unit: its arm, and one character for each intermediate."""

    arm: int
    values: str


@dataclass(frozen=True, repr=False)
class Strata:
    """Every combination of potential values that the intermediates allow.

    A label such as "01/*0" gives each intermediate under control and then under treatment, with
    a star where it is undefined.
    """

    assigned: Binary
    intermediates: Sequence[Intermediate]
    outcome_defined_if: str | None = None
    members: tuple[Stratum, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "assigned", as_binary(self.assigned, "`assigned`"))
        object.__setattr__(self, "intermediates", tuple(self.intermediates))
        if not all(isinstance(item, Intermediate) for item in self.intermediates):
            raise ModelError("`intermediates` must be a list of jaxstrat.Intermediate.")
        if not 1 <= len(self.intermediates) <= MAX_INTERMEDIATES:
            raise ModelError(f"Strata need from 1 to {MAX_INTERMEDIATES} intermediates.")
        if len(set(self.columns)) < len(self.columns):
            raise ModelError(f"Assignment and intermediates must differ: {listed(self.columns)}.")
        object.__setattr__(self, "members", self.members or self._enumerate())

    def _enumerate(self) -> tuple[Stratum, ...]:
        partial: list[tuple[str, ...]] = [()]
        for number, intermediate in enumerate(self.intermediates):
            parent = intermediate.defined_if
            if parent is not None:
                require_choice("earlier intermediate", parent, self.columns[1 : number + 1])
            partial = [
                (*pairs, "".join(pair))
                for pairs in partial
                for exists in ["11" if parent is None else pairs[self.position(parent)]]
                for pair in itertools.product(*("01" if flag == "1" else "*" for flag in exists))
                if "".join(pair) != _RULED_OUT[intermediate.monotone]
            ]
        return tuple(Stratum("/".join(pairs), pairs) for pairs in partial)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(stratum.name for stratum in self.members)

    @property
    def columns(self) -> list[str]:
        """Assignment, then the intermediates."""
        return [name_of(self.assigned), *(item.name for item in self.intermediates)]

    def position(self, intermediate: str) -> int:
        require_choice("intermediate", intermediate, self.columns[1:])
        return self.columns[1:].index(intermediate)

    def number(self, name: str) -> int:
        require_choice("stratum", name, self.names)
        return self.names.index(name)

    def drop(self, *names: str) -> Self:
        """Assume that these strata are empty."""
        dropped = {self.number(name) for name in names}
        kept = tuple(stratum for k, stratum in enumerate(self.members) if k not in dropped)
        if len(kept) < 2:
            raise ModelError("At least two strata must remain.")
        return replace(self, members=kept)

    def rename(self, names: Mapping[str, str]) -> Self:
        """Give strata new names, as {old: new}."""
        new = list(self.names)
        for old, name in names.items():
            new[self.number(old)] = name
        if len(set(new)) < len(new) or any(mark in str(name) for name in new for mark in ",>+"):
            raise ModelError(f"Names must differ and hold no comma, > or +, unlike {listed(new)}.")
        pairs = (stratum.pairs for stratum in self.members)
        return replace(self, members=tuple(map(Stratum, new, pairs)))

    @property
    def groups(self) -> dict[Group, tuple[int, ...]]:
        """The strata that each observable group allows."""
        allowed: dict[Group, tuple[int, ...]] = {}
        for arm, (number, stratum) in itertools.product((0, 1), enumerate(self.members)):
            group = Group(arm, stratum.seen_in(arm))
            allowed[group] = (*allowed.get(group, ()), number)
        return dict(sorted(allowed.items()))

    def describe(self, group: Group) -> str:
        values = zip(self.columns, f"{group.arm}{group.values}", strict=True)
        return ", ".join(f"{column} = {value}" for column, value in values)

    def table(self) -> pd.DataFrame:
        """Observed groups against strata: True where the group can hold the stratum."""
        index = [(str(group.arm), *group.values) for group in self.groups]
        rows = [[k in allowed for k in range(len(self.names))] for allowed in self.groups.values()]
        return pd.DataFrame(rows, pd.MultiIndex.from_tuples(index, names=self.columns), self.names)

    def __repr__(self) -> str:
        return self.table().map(lambda allowed: "x" if allowed else ".").to_string()


def _named(strata: Strata, names: Mapping[str, str]) -> Strata:
    return strata.rename({label: name for label, name in names.items() if label in strata.names})


def noncompliance(
    assigned: Binary, received: Binary, *, one_sided: bool = False, monotone: bool | None = True
) -> Strata:
    """Never-takers, compliers and always-takers; without `monotone`, defiers as well.

    With `one_sided`, nobody assigned to control can receive the treatment.
    """
    require_choice("setting of `monotone` called", monotone, (True, "increasing", False, None))
    require_choice("setting of `one_sided` called", one_sided, (True, False))
    direction: Monotone = "increasing" if monotone or one_sided else None
    strata = Strata(assigned, [Intermediate(received, direction)])
    strata = _named(strata, {"00": "never", "01": "complier", "10": "defier", "11": "always"})
    return strata.drop("always") if one_sided else strata


def truncation(assigned: Binary, observed: Binary, *, monotone: Monotone = None) -> Strata:
    """Strata by survival or response, where the outcome exists only if `observed` is 1.

    "increasing" rules out the harmed, and "decreasing" the protected.
    """
    survival = Intermediate(observed, monotone)
    strata = Strata(assigned, [survival], outcome_defined_if=survival.name)
    return _named(strata, {"00": "never", "01": "protected", "10": "harmed", "11": "always"})
