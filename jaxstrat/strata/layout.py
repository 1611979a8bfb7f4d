"""The parameter vector of a strata model: one index map over (cell, term), and every name."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxstrat.data.formula import Regressor
from jaxstrat.data.outcomes import Outcome
from jaxstrat.errors import require_choice
from jaxstrat.results.tables import Names
from jaxstrat.strata.cells import Cells
from jaxstrat.strata.membership import Membership
from jaxstrat_kernels.strata.model import Model


@dataclass(frozen=True)
class Layout:
    cells: Cells
    outcome: Outcome
    membership: Membership
    outcome_regressors: tuple[Regressor, ...]
    membership_regressors: tuple[Regressor, ...]

    @cached_property
    def partitions(self) -> list[tuple[int, ...]]:
        """For each outcome regressor, which cells share its coefficient."""
        slopes, regressors = self.outcome.slopes, self.outcome_regressors[1:]
        if isinstance(slopes, Mapping):
            for term in slopes:
                require_choice(
                    "term of the outcome's formula", term, {r.term: 0 for r in regressors}
                )
            sharing = [slopes.get(regressor.term, "shared") for regressor in regressors]
        else:
            sharing = [slopes] * len(regressors)
            self.cells.partition(slopes)  # a mistake is one even where there are no slopes
        return [self.cells.partition(rule) for rule in ["separate", *sharing]]

    @cached_property
    def model(self) -> Model:
        sizes = [1 + max(partition) for partition in self.partitions]
        index = np.array(self.partitions).T + np.cumsum([0, *sizes[:-1]])
        scale = self.outcome.scale_sharing
        return Model(
            membership=self.membership.kernel,
            membership_terms=len(self.membership_regressors),
            family=self.outcome.family,
            cells=self.cells.pairs,
            coefficient_index=tuple(map(tuple, index.tolist())),
            scale_index=() if scale is None else self.cells.partition(scale),
            excluded=tuple(sorted(map(self.cells.strata.number, self.cells.exclusion))),
        )

    @cached_property
    def coefficient_terms(self) -> np.ndarray:
        """The outcome regressor that each coefficient multiplies."""
        return np.repeat(np.arange(len(self.partitions)), [1 + max(p) for p in self.partitions])

    @cached_property
    def parameter_names(self) -> list[str]:
        names = [
            f"membership[{node}, {regressor.name}]"
            for node in self.membership.node_names
            for regressor in self.membership_regressors
        ]
        for regressor, partition in zip(self.outcome_regressors, self.partitions, strict=True):
            names += [
                _indexed("outcome", label, regressor.name) for label in self._labels(partition)
            ]
        return names + [_indexed("sigma", label) for label in self._labels(self.model.scale_index)]

    def _labels(self, partition: tuple[int, ...]) -> list[str]:
        return [
            self.cells.label(cell for cell, owner in enumerate(partition) if owner == parameter)
            for parameter in sorted(set(partition))
        ]

    def names(self, finite_sample: bool) -> Names:
        """In the order in which `StrataTarget` reports them."""
        strata = self.cells.strata.names
        population = [
            *(f"share[{name}]" for name in strata),
            *(f"mean[{name}]" for name in self.cells.names),
            *(f"effect[{strata[number]}]" for number in self.model.contrasts),
        ]
        sample = [f"sample_{name}" for name in population] if finite_sample else []
        parameters = self.parameter_names
        return Names(population + parameters + sample, population + sample, parameters)


def _indexed(base: str, *parts: str) -> str:
    inside = ", ".join(part for part in parts if part)
    return f"{base}[{inside}]" if inside else base
