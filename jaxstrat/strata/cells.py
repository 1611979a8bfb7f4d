"""Cells (a stratum in an arm, with an outcome), and which of them share a parameter."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from jaxstrat.data.outcomes import Sharing
from jaxstrat.errors import ModelError, require_choice
from jaxstrat.strata.algebra import Strata


@dataclass(frozen=True)
class Cells:
    strata: Strata
    defined_if: str | None
    exclusion: tuple[str, ...]

    @cached_property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """Each cell's (stratum, arm)."""
        gate = None if self.defined_if is None else self.strata.position(self.defined_if)
        return tuple(
            (number, arm)
            for number, stratum in enumerate(self.strata.members)
            for arm in (0, 1)
            if gate is None or stratum.pairs[gate][arm] == "1"
        )

    @cached_property
    def names(self) -> list[str]:
        return [f"{self.strata.names[stratum]}, {arm}" for stratum, arm in self.pairs]

    def find(self, name: str) -> list[int]:
        """The cells meant by a stratum ("always") or by one cell ("always, 1")."""
        name = ", ".join(part.strip() for part in str(name).split(","))
        owners = [self.strata.names[stratum] for stratum, _ in self.pairs]
        require_choice(
            "stratum or cell with an outcome called", name, dict.fromkeys(owners + self.names)
        )
        return [k for k, both in enumerate(zip(owners, self.names, strict=True)) if name in both]

    @cached_property
    def excluded(self) -> list[list[int]]:
        """The pair of cells of each stratum under an exclusion restriction."""
        for name in self.exclusion:
            number = self.strata.number(name)
            if not {(number, 0), (number, 1)} <= set(self.pairs):
                raise ModelError(
                    f"Stratum {name!r} lacks an outcome in at least one arm, so an exclusion "
                    "restriction has no meaning for it."
                )
        return [self.find(name) for name in self.exclusion]

    def partition(self, sharing: Sharing) -> tuple[int, ...]:
        """Number the distinct parameters, cell by cell. Exclusion ties cells in every case."""
        if isinstance(sharing, str):
            require_choice("kind of sharing", sharing, ("shared", "separate"))
            ties = [list(range(len(self.pairs)))] if sharing == "shared" else []
        elif isinstance(sharing, Sequence) and all(isinstance(g, list | tuple) for g in sharing):
            ties = [[cell for name in group for cell in self.find(name)] for group in sharing]
        else:
            raise ModelError(
                'Sharing must be "shared", "separate" or a list of groups of cells, such as '
                f'[["never", "complier, 0"]]; not {sharing!r}.'
            )
        owner = list(range(len(self.pairs)))
        for tie in ties + self.excluded:
            merged = {owner[cell] for cell in tie}
            owner = [min(merged) if value in merged else value for value in owner]
        return tuple(sorted(set(owner)).index(value) for value in owner)

    def label(self, cells: Iterable[int]) -> str:
        """A short name for a set of cells; empty for all of them."""
        chosen = {self.pairs[cell] for cell in cells}
        if len(chosen) == len(self.pairs):
            return ""
        parts = (
            self.strata.names[stratum] if {(stratum, 0), (stratum, 1)} <= chosen else name
            for (stratum, arm), name in zip(self.pairs, self.names, strict=True)
            if (stratum, arm) in chosen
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
