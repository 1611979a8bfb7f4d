"""Principal strata, and the table of observed groups against them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import pandas as pd

from jaxstrat.data.table import MISSING, Binary, Missing, as_binary, name_of
from jaxstrat.errors import ModelError, as_texts, listed, require_choice

Monotone = Literal["increasing", "decreasing"] | None
MAX_INTERMEDIATES = 6
EVERYONE = "all"
_RULED_OUT = {"increasing": ["10"], "decreasing": ["01"], "unaffected": ["01", "10"], None: []}
_MONOTONE = ("increasing", "decreasing", None)


@dataclass(frozen=True)
class Intermediate:
    """A binary variable measured after assignment.

    `monotone` says that assignment can only raise it, or only lower it. With `defined_if`, it
    exists only where that earlier intermediate is 1. `missing="at random"` accepts blanks.
    """

    column: Binary
    monotone: Monotone = None
    defined_if: str | None = None
    missing: Missing = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "column", as_binary(self.column, "An intermediate"))
        require_choice("kind of monotonicity", self.monotone, _MONOTONE)
        require_choice("setting of `missing` called", self.missing, MISSING)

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


class Restriction(NamedTuple):
    intermediate: str
    kind: str
    within: tuple[str, ...]  # patterns


@dataclass(frozen=True, repr=False)
class Strata:
    """Every combination of potential values that the intermediates allow.

    A label such as "01/*0" gives each intermediate under control and then under treatment, with
    a star where it is undefined. Methods take strata by name, by the name of a union, or by a
    label in which ? stands for any character.
    """

    assigned: Binary
    intermediates: Sequence[Intermediate]
    outcome_defined_if: str | None = None
    # What the methods have said is kept by pattern, so that it still holds after `relax`.
    dropped: tuple[str, ...] = ()
    restrictions: tuple[Restriction, ...] = ()
    renamed: tuple[tuple[str, str], ...] = ()
    united: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "assigned", as_binary(self.assigned, "`assigned`"))
        items = self.intermediates
        if not isinstance(items, Sequence) or not all(isinstance(x, Intermediate) for x in items):
            raise ModelError("`intermediates` must be a list of jaxstrat.Intermediate.")
        object.__setattr__(self, "intermediates", tuple(items))
        if not 1 <= len(items) <= MAX_INTERMEDIATES:
            raise ModelError(f"Strata need from 1 to {MAX_INTERMEDIATES} intermediates.")
        if len(set(self.columns)) < len(self.columns):
            raise ModelError(f"Assignment and intermediates must differ: {listed(self.columns)}.")
        if len(self.members) < 2:
            raise ModelError("At least two strata must remain.")
        names = [EVERYONE, *self.names, *(name for name, _ in self.united)]
        for name in names:
            if not _is_usable(name) or names.count(name) > 1:
                raise ModelError(
                    f"The name {name!r} cannot be used. Names must be texts that differ from each "
                    f"other and from {EVERYONE!r}, and hold none of , > + | ?"
                )

    @cached_property
    def members(self) -> tuple[Stratum, ...]:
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
                if "".join(pair) not in _RULED_OUT[intermediate.monotone]
            ]
        names, labels = dict(self.renamed), map("/".join, partial)
        every = map(Stratum, (names.get(label, label) for label in labels), partial)
        return tuple(stratum for stratum in every if self._allows(stratum))

    def _allows(self, stratum: Stratum) -> bool:
        return not _matches(stratum, self.dropped) and not any(
            stratum.pairs[self.position(intermediate)] in _RULED_OUT[kind]
            for intermediate, kind, within in self.restrictions
            if _matches(stratum, within)
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(stratum.name for stratum in self.members)

    @cached_property
    def unions(self) -> dict[str, tuple[int, ...]]:
        """The numbers of the strata in each union that has any."""
        found = {name: self._matching(patterns) for name, patterns in self.united}
        return {name: numbers for name, numbers in found.items() if numbers}

    @property
    def columns(self) -> list[str]:
        """Assignment, then the intermediates."""
        return [name_of(self.assigned), *(item.name for item in self.intermediates)]

    def position(self, intermediate: str) -> int:
        require_choice("intermediate", intermediate, self.columns[1:])
        return self.columns[1:].index(intermediate)

    def numbers(self, *names: str) -> tuple[int, ...]:
        """The strata that these names, unions or patterns stand for."""
        return self._matching(self._patterns(names))

    def _matching(self, patterns: Sequence[str]) -> tuple[int, ...]:
        return tuple(k for k, stratum in enumerate(self.members) if _matches(stratum, patterns))

    def _patterns(self, names: Iterable[str]) -> tuple[str, ...]:
        known: dict[str, tuple[str, ...]] = {
            stratum.name: (stratum.label,) for stratum in self.members
        }
        known |= {name: patterns for name, patterns in self.united if name in self.unions}
        patterns: list[str] = []
        for name in (one for given in names for one in as_texts("strata", given)):
            if not self._matching([name]):
                require_choice("stratum", name, known)
            patterns += known.get(name, [name])
        return tuple(patterns)

    def drop(self, *names: str) -> Self:
        """Assume that these strata are empty."""
        return replace(self, dropped=self.dropped + self._patterns(names))

    def restrict(
        self,
        intermediate: str,
        to: Literal["increasing", "decreasing", "unaffected"],
        *,
        within: str | Sequence[str],
    ) -> Self:
        """Assume how assignment moves an intermediate, but only `within` some strata."""
        self.position(intermediate)
        require_choice("kind of restriction", to, [kind for kind in _RULED_OUT if kind])
        new = Restriction(intermediate, to, self._patterns(as_texts("within", within)))
        return replace(self, restrictions=(*self.restrictions, new))

    def relax(self, intermediate: str) -> Self:
        """Give up the monotonicity of an intermediate, in all strata and within any."""
        items, number = list(self.intermediates), self.position(intermediate)
        items[number] = replace(items[number], monotone=None)
        kept = (
            x
            for x in self.restrictions
            if x.intermediate != intermediate or x.kind not in _MONOTONE
        )
        return replace(self, intermediates=items, restrictions=tuple(kept))

    def rename(self, names: Mapping[str, str]) -> Self:
        """Give strata new names, as {old: new}."""
        renamed = dict(self.renamed)
        for old, new in names.items():
            number, *more = self.numbers(old)
            if more:
                raise ModelError(f"{old!r} is several strata. To name them together, use union().")
            renamed[self.members[number].label] = new
        return replace(self, renamed=tuple(renamed.items()))

    def union(self, name: str, *members: str) -> Self:
        """Name a set of strata. It gets estimands of its own, and can stand for its members."""
        if not self._patterns(members):
            raise ModelError(f'Give the members of {name!r}, as in union("alive", "11/??").')
        return replace(self, united=(*self.united, (name, self._patterns(members))))

    def called(self, numbers: Iterable[int]) -> str:
        """A short name for a set of strata."""
        numbers = list(numbers)
        same = (name for name, members in self.unions.items() if set(members) == set(numbers))
        spelt_out = " + ".join(self.names[k] for k in numbers)
        return next(same, spelt_out) if len(numbers) > 1 else spelt_out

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
        table = self.table().map(lambda allowed: "x" if allowed else ".").to_string()
        unions = [
            f"{name} = {' + '.join(self.names[k] for k in members)}"
            for name, members in self.unions.items()
        ]
        return "\n".join([table, *unions])


def _matches(stratum: Stratum, patterns: Iterable[str]) -> bool:
    label = stratum.label
    return any(
        all(wanted in ("?", found) for wanted, found in zip(pattern, label, strict=True))
        for pattern in patterns
        if len(pattern) == len(label)
    )


def _is_usable(name: object) -> bool:
    """Other marks would make the names of cells and estimands ambiguous."""
    return isinstance(name, str) and name == name.strip() != "" and set(name).isdisjoint(",>+|?")
