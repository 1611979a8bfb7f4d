"""The parameter vector of a strata model: an index map over (cell, term), and every name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxstrat.data.formula import Formula, Regressor
from jaxstrat.data.sample import Levels
from jaxstrat.errors import require_choice
from jaxstrat.strata.algebra import Strata
from jaxstrat.strata.membership import Membership
from jaxstrat.strata.outcomes import Placed
from jaxstrat_kernels.strata.model import Equation, Model


class Regression:
    """One outcome's terms, and which cells share each coefficient. Its equations are all alike."""

    def __init__(self, placed: Placed, levels: Levels, earlier: Sequence["Regression"]) -> None:
        self.placed, self.outcome, self.cells = placed, placed.outcome, placed.cells
        self.regressors = Formula(None, self.outcome.terms).regressors(levels)
        first = earlier[-1].equations.stop if earlier else 0
        self.equations: range = range(first, first + len(self.outcome.equation_names))
        self.parents = {
            factor: next(one for one in earlier if one.placed is parent)
            for factor, parent in placed.parents.items()
        }
        # For each regressor, and for the scale, the number of the parameter that each cell uses.
        self.partitions = [self.cells.partition(rule) for rule in ["separate", *self._sharing()]]
        scale = self.outcome.scale_sharing
        self.scale_index = () if scale is None else self.cells.partition(scale)
        sizes = [1 + max(partition) for partition in self.partitions]
        self.coefficient_index = np.array(self.partitions).T + np.cumsum([0, *sizes[:-1]])
        self.coefficient_terms = np.repeat(np.arange(len(sizes)), sizes)

    def _sharing(self) -> list[Any]:
        slopes, terms = self.outcome.slopes, [one.term for one in self.regressors[1:]]
        if not isinstance(slopes, Mapping):
            self.cells.partition(slopes)  # a mistake is one even where there are no slopes
            return [slopes] * len(terms)
        for term in slopes:
            require_choice("term of the outcome's formula", term, dict.fromkeys(terms))
        return [slopes.get(term, "shared") for term in terms]

    def kernel(self, number: int) -> Equation:
        return Equation(
            family=self.outcome.family,
            cells=self.cells.pairs,
            coefficient_index=tuple(map(tuple, self.coefficient_index.tolist())),
            scale_index=self.scale_index,
            excluded=self.cells.excluded,
            parents=tuple(parent.equations[0] for parent in self.parents.values()),
            after=tuple(range(self.equations[0], number)),
        )

    def labels(self, partition: tuple[int, ...]) -> list[str]:
        return [
            self.cells.label(cell for cell, owner in enumerate(partition) if owner == parameter)
            for parameter in sorted(set(partition))
        ]


@dataclass(frozen=True)
class Layout:
    strata: Strata
    regressions: tuple[Regression, ...]
    membership: Membership
    membership_regressors: tuple[Regressor, ...]

    @cached_property
    def owners(self) -> list[Regression]:
        """The regression that each equation belongs to."""
        return [regression for regression in self.regressions for _ in regression.equations]

    @cached_property
    def model(self) -> Model:
        equations = tuple(owner.kernel(number) for number, owner in enumerate(self.owners))
        return Model(self.membership.kernel, len(self.membership_regressors), equations)

    def short(self, name: str) -> str:
        """An outcome's name is left out of other names if it is the only one."""
        only = len(self.regressions) == 1 and name == self.regressions[0].outcome.name
        return "" if only else name

    @cached_property
    def parameter_names(self) -> list[str]:
        names = [
            f"membership[{node}, {regressor.name}]"
            for node in self.membership.node_names
            for regressor in self.membership_regressors
        ]
        names += [
            indexed("outcome", self.short(equation), label, regressor.name)
            for one in self.regressions
            for equation in one.outcome.equation_names
            for regressor, partition in zip(one.regressors, one.partitions, strict=True)
            for label in one.labels(partition)
        ]
        return names + [
            indexed(one.outcome.scale_name, self.short(one.outcome.name), label)
            for one in self.regressions
            for label in one.labels(one.scale_index)
        ]


def indexed(base: str, *parts: str) -> str:
    inside = ", ".join(part for part in parts if part)
    return f"{base}[{inside}]" if inside else base
