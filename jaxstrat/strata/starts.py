"""Where the search for modes begins.

Within an observed group the strata's outcome distributions can change places, and each
arrangement may hold a mode. So there is a start for each arrangement, and further scattered ones.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxstrat.strata.layout import Layout
from jaxstrat.strata.rows import Slots
from jaxstrat_kernels.control import repeat

_MOST_BY_DEFAULT = 64
_SEPARATION = 1.2  # between the highest and lowest component of a group, in the group's sd


class Pilot(NamedTuple):
    """A least-squares look at the data, on the standardised scale."""

    slopes: Any
    variance: Any  # of the residuals, about the covariates and the groups
    size: Any  # of each group
    mean: Any  # of each group, at the average covariates
    sd: Any  # of each group's residuals

    @classmethod
    def of(cls, response: Any, terms: Any, weight: Any, observed: Any, in_group: Any) -> "Pilot":
        xp = weight.__array_namespace__()
        size, outcomes = in_group @ weight, weight * observed
        both = xp.vstack([response, terms[1:]])
        group_means = (both * outcomes) @ in_group.T / xp.maximum(size, 1)
        both = both - group_means @ in_group
        products = (both * outcomes) @ both.T / outcomes.sum()
        # The ridge serves a covariate that is constant within every group.
        slopes = xp.linalg.solve(products[1:, 1:] + 1e-12 * xp.eye(len(both) - 1), products[0, 1:])
        squares = in_group @ (outcomes * (both[0] - slopes @ both[1:]) ** 2)
        variance = squares.sum() / outcomes.sum()
        mean = group_means[0] - slopes @ group_means[1:]
        # One imaginary average unit in each group keeps empty and constant groups finite.
        overall = size @ mean / outcomes.sum()
        mean = xp.where(size > 0, mean, overall)
        squares = squares + variance
        return cls(slopes, variance, size, mean, xp.sqrt(squares / (size + 1)))


@dataclass(frozen=True)
class Starts:
    layout: Layout
    slots: Slots
    requested: int | None

    @cached_property
    def _mixed_groups(self) -> list[np.ndarray]:
        cells = (column[column >= 0] for column in self.slots.cell.T)
        return [group for group in cells if len(group) > 1]

    @cached_property
    def _arrangements(self) -> int:
        return math.prod(math.factorial(len(group)) for group in self._mixed_groups)

    @cached_property
    def count(self) -> int:
        return self.requested or min(8 * math.ceil(self._arrangements / 4), _MOST_BY_DEFAULT)

    @cached_property
    def _pattern(self) -> tuple[np.ndarray, np.ndarray]:
        """Each start's offset for each cell, and its scatter for each parameter.

        The generator is fixed, so maximum likelihood does not depend on the seed.
        """
        model, generator = self.layout.model, np.random.default_rng(0)
        ranks = [np.linspace(-0.5, 0.5, len(group)) for group in self._mixed_groups]
        if self._arrangements <= self.count:
            every = itertools.product(*map(itertools.permutations, ranks))
            chosen: Any = itertools.islice(itertools.cycle(every), self.count)
        else:
            chosen = (map(generator.permutation, ranks) for _ in range(self.count))
        offsets = np.zeros((self.count, len(model.cells)))
        for row, arrangement in zip(offsets, chosen, strict=True):
            for group, rank in zip(self._mixed_groups, arrangement, strict=True):
                row[group] = _SEPARATION * np.array(rank)

        scattered = np.arange(self.count)[:, None] >= self._arrangements
        offsets *= np.where(scattered, generator.uniform(0, 2, offsets.shape), 1)
        reach = np.concatenate(
            [
                np.tile(0.4 * (np.arange(model.membership_terms) == 0), model.nodes),
                0.2 * (self.layout.coefficient_terms == 0),
                np.full(model.scales, 1.0),
            ]
        )
        scatter = generator.normal(size=(self.count, model.size)) * np.where(scattered, reach, 0.02)
        return offsets, scatter

    @cached_property
    def _group_of_cell(self) -> np.ndarray:
        cells = np.arange(len(self.layout.model.cells))
        return (self.slots.cell == cells[:, None, None]).any(1).argmax(1)

    def positions(self, pilot: Pilot) -> tuple[Any, Any]:
        """The starts, and the expected number of units in each cell."""
        xp, model = pilot.size.__array_namespace__(), self.layout.model
        offsets, scatter = self._pattern
        shares = self._shares(pilot.size)
        group = self._group_of_cell
        sizes = (
            pilot.size[group]
            * shares[np.array(model.cells)[:, 0]]
            / (self.slots.allows @ shares)[group]
        )

        def pooled(by_cell: Any, partition: tuple[int, ...]) -> Any:
            weights = np.eye(1 + max(partition))[list(partition)] * (sizes + 1)[:, None]
            return by_cell @ weights / weights.sum(0)

        sides = self.layout.membership.sides
        log_odds = xp.log(shares @ (sides > 0) / (shares @ (sides < 0)))
        nodes = xp.outer(
            log_odds * self.layout.membership.stretch / 1.7, xp.eye(1, model.membership_terms)
        )
        cell_index = self.layout.outcome.index_for(pilot.mean[group] + offsets * pilot.sd[group])
        slopes = pilot.slopes[self.layout.coefficient_terms[self.layout.coefficient_terms > 0] - 1]
        parts = [nodes.ravel(), pooled(cell_index, self.layout.partitions[0]), slopes]
        if model.scales:
            parts.append(pooled(xp.log(0.85 * pilot.sd[group]), model.scale_index))
        starts = xp.hstack([xp.broadcast_to(part, (self.count, part.shape[-1])) for part in parts])
        return starts + scatter, sizes

    def _shares(self, group_sizes: Any) -> Any:
        """A few EM steps on the group sizes alone."""
        xp, allows = group_sizes.__array_namespace__(), self.slots.allows

        def step(shares: Any) -> Any:
            expected = 0.5 + shares * ((group_sizes / (allows @ shares)) @ allows)
            return expected / expected.sum()

        return repeat(20, step, xp.ones(allows.shape[1]) / allows.shape[1])

    def precision(self, pilot: Pilot, sizes: Any) -> Any:
        """Roughly each parameter's precision if the strata were known.

        The designs are orthonormal, so this diagonal is a fair first Hessian.
        """
        xp, layout, model = sizes.__array_namespace__(), self.layout, self.layout.model
        at_risk = self._shares(pilot.size) @ np.abs(layout.membership.sides) * pilot.size.sum()
        unit = 1 / pilot.variance if model.scales else layout.outcome.information
        parts = [xp.repeat(0.5 * at_risk / layout.membership.stretch**2, model.membership_terms)]
        parts += [unit * sizes @ np.eye(1 + max(p))[list(p)] for p in layout.partitions]
        if model.scales:
            parts.append(2 * sizes @ np.eye(model.scales)[list(model.scale_index)])
        return xp.concatenate(parts) + 1
