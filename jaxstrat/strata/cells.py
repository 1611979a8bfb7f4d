"""An outcome's cells (a stratum in an arm), and which of them share a parameter."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxstrat.data.outcomes import Sharing
from jaxstrat.errors import ModelError, unknown
from jaxstrat.strata.algebra import Strata

Cell = tuple[int, int]  # (stratum, arm)


@dataclass(frozen=True)
class Cells:
    strata: Strata
    defined_if: str | None
    zero_unless: str | None
    excluded: tuple[int, ...] = ()  # strata whose two cells share everything

    @property
    def gates(self) -> list[str]:
        """The intermediates that must be 1 for the outcome to follow its family."""
        return [name for name in dict.fromkeys([self.defined_if, self.zero_unless]) if name]

    @cached_property
    def pairs(self) -> tuple[Cell, ...]:
        """The cells in which it follows its family."""
        return self._where(self.gates)

    @cached_property
    def defined(self) -> tuple[Cell, ...]:
        """Those, and the cells in which it is 0."""
        return self._where([self.defined_if] if self.defined_if else [])

    def _where(self, intermediates: list[str]) -> tuple[Cell, ...]:
        positions = list(map(self.strata.position, intermediates))
        return tuple(
            (number, arm)
            for number, stratum in enumerate(self.strata.members)
            for arm in (0, 1)
            if all(stratum.pairs[position][arm] == "1" for position in positions)
        )

    def is_alike_in_both_arms(self, stratum: int) -> bool:
        """Whether the outcome follows its family in both, or is 0 in both."""
        both = {(stratum, 0), (stratum, 1)}
        return both <= set(self.defined) and len(both.intersection(self.pairs)) != 1

    def find(self, name: str) -> list[int]:
        """The cells meant by strata ("always") or by their cells in one arm ("always, 1")."""
        who, *arm = (part.strip() for part in str(name).split(","))
        members = self.strata.numbers(who)
        found = [k for k, (s, z) in enumerate(self.pairs) if s in members and arm in ([], [str(z)])]
        if not found:
            cells = [f"{self.strata.names[stratum]}, {arm}" for stratum, arm in self.pairs]
            raise ModelError(unknown("cell with an outcome called", name, cells))
        return found

    def partition(self, sharing: Sharing) -> tuple[int, ...]:
        """Number the distinct parameters, cell by cell. Exclusion ties cells in every case."""
        if isinstance(sharing, str):
            if sharing not in ("shared", "separate"):
                raise ModelError(unknown("kind of sharing", sharing, ("shared", "separate")))
            ties = [list(range(len(self.pairs)))] if sharing == "shared" else []
        elif isinstance(sharing, Sequence) and all(isinstance(g, list | tuple) for g in sharing):
            ties = [[cell for name in group for cell in self.find(name)] for group in sharing]
        else:
            raise ModelError(
                'Sharing must be "shared", "separate" or a list of groups of cells, such as '
                f'[["never", "complier, 0"]]; not {sharing!r}.'
            )
        ties += [[self.pairs.index((k, arm)) for arm in (0, 1)] for k in self.excluded]
        owner = list(range(len(self.pairs)))
        for tie in ties:
            merged = {owner[cell] for cell in tie}
            owner = [min(merged) if value in merged else value for value in owner]
        return tuple(sorted(set(owner)).index(value) for value in owner)

    def label(self, cells: Iterable[int]) -> str:
        """A short name for a set of cells; empty for all of them."""
        chosen, names = [self.pairs[cell] for cell in cells], self.strata.names
        if len(chosen) == len(self.pairs):
            return ""
        for union, members in self.strata.unions.items():
            several = len({stratum for stratum, _ in chosen}) > 1
            if several and chosen == [pair for pair in self.pairs if pair[0] in members]:
                return union
        parts = (
            names[stratum] if (stratum, 1 - arm) in chosen else f"{names[stratum]}, {arm}"
            for stratum, arm in chosen
        )
        return " + ".join(dict.fromkeys(parts))

    def ordered(self, statement: str) -> list[tuple[int, int]]:
        """The (higher, lower) cells in "a > b". Whole strata are compared arm by arm."""
        sides = str(statement).split(">")
        if len(sides) != 2:
            raise ModelError(
                'An ordering reads "always > protected" or "always, 1 > protected, 1", '
                f"not {statement!r}."
            )
        across_arms = all("," in side for side in sides)
        pairs = [
            (high, low)
            for high in self.find(sides[0])
            for low in self.find(sides[1])
            if across_arms or self.pairs[high][1] == self.pairs[low][1]
        ]
        if not pairs:
            raise ModelError(f"In {statement!r}, the two sides have an outcome in no common arm.")
        return pairs
