"""Where the search for modes begins.

Within an observed group the strata's outcome distributions can change places, and each
arrangement may hold a mode. So there is a start for each arrangement, and further scattered ones.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxstrat.data.outcomes import Continuous
from jaxstrat.strata.layout import Layout
from jaxstrat.strata.responses import Prepared
from jaxstrat.strata.rows import Slots
from jaxstrat_kernels.control import repeat

_MOST_BY_DEFAULT = 64
_SEPARATION = 1.2  # between the highest and lowest component of a group, in the group's sd


class Pilot(NamedTuple):
    """A least-squares look at one equation's data, on the standardised scale."""

    slopes: Any
    variance: Any  # of the residuals, about the covariates and the groups
    information: Any  # about the index, from one unit
    size: Any  # the responses in each group
    mean: Any  # of each group, at the average covariates
    sd: Any  # of each group's residuals

    @classmethod
    def of(cls, prepared: Prepared, weight: Any, in_group: Any) -> "Pilot":
        xp, standardised = weight.__array_namespace__(), prepared.standardised
        outcomes, linearised = weight * prepared.response.observed, standardised.linearised
        size, count = in_group @ outcomes, xp.maximum(outcomes.sum(), 1)
        response = prepared.response.value if linearised is None else linearised
        both = xp.vstack([response, prepared.design.terms[1:]])
        group_means = (both * outcomes) @ in_group.T / xp.maximum(size, 1)
        both = both - group_means @ in_group
        products = (both * outcomes) @ both.T / count
        # The ridge serves a covariate that is constant within every group.
        slopes = xp.linalg.solve(products[1:, 1:] + 1e-12 * xp.eye(len(both) - 1), products[0, 1:])
        squares = in_group @ (outcomes * (both[0] - slopes @ both[1:]) ** 2)
        variance = squares.sum() / count
        mean = group_means[0] - slopes @ group_means[1:]
        # One imaginary average unit in each group keeps empty and constant groups finite.
        mean = xp.where(size > 0, mean, size @ mean / count)
        sd = xp.sqrt((squares + variance) / (size + 1))
        information = standardised.information
        return cls(
            slopes, variance, 1 / variance if information is None else information, size, mean, sd
        )


class Guess(NamedTuple):
    """Of some parameters."""

    values: Any  # (parameter,) or (start, parameter)
    precision: Any  # roughly, if the strata were known
    reach: Any  # of the scatter between starts


@dataclass(frozen=True)
class Starts:
    layout: Layout
    slots: Slots
    requested: int | None

    @cached_property
    def _mixed_groups(self) -> list[tuple[int, np.ndarray]]:
        """An equation, and the cells of it that share a complete observed group."""
        complete = len(self.layout.strata.groups)
        return [
            (equation, column[column >= 0])
            for equation in range(len(self.layout.owners))
            for column in self.slots.cell(equation).T[:complete]
            if np.sum(column >= 0) > 1
        ]

    @cached_property
    def _arrangements(self) -> int:
        return math.prod(math.factorial(len(group)) for _, group in self._mixed_groups)

    @cached_property
    def count(self) -> int:
        return self.requested or min(8 * -(-self._arrangements // 4), _MOST_BY_DEFAULT)

    @property
    def _scattered(self) -> np.ndarray:
        return np.arange(self.count)[:, None] >= min(self._arrangements, self.count)

    @cached_property
    def _pattern(self) -> tuple[np.ndarray, np.ndarray]:
        """Each start's offset for each equation's cells, and its noise for each parameter.

        The generator is fixed, so maximum likelihood does not depend on the seed.
        """
        model, generator = self.layout.model, np.random.default_rng(0)
        ranks = [np.linspace(-0.5, 0.5, len(group)) for _, group in self._mixed_groups]
        if self._arrangements <= self.count:
            every = itertools.product(*map(itertools.permutations, ranks))
            chosen: Any = itertools.islice(itertools.cycle(every), self.count)
        else:
            chosen = (map(generator.permutation, ranks) for _ in range(self.count))
        most = max(len(equation.cells) for equation in model.equations)
        offsets = np.zeros((len(model.equations), self.count, most))
        for start, arrangement in enumerate(chosen):
            for (equation, group), rank in zip(self._mixed_groups, arrangement, strict=True):
                offsets[equation, start, group] = _SEPARATION * np.array(rank)
        offsets *= np.where(self._scattered, generator.uniform(0, 2, offsets.shape), 1)
        return offsets, generator.normal(size=(self.count, model.size))

    def positions(self, group_sizes: Any, pilots: Sequence[Pilot]) -> tuple[Any, Any]:
        """The starts, and roughly each parameter's precision.

        The designs are orthonormal, so that diagonal is a fair first Hessian.
        """
        xp, shares = group_sizes.__array_namespace__(), self._shares(group_sizes)
        equations = [self._equation(k, pilot, shares) for k, pilot in enumerate(pilots)]
        guesses = [self._membership(shares, group_sizes.sum())]
        guesses += [guess for kind in zip(*equations, strict=True) for guess in kind if guess]
        values, precision, reach = zip(*guesses, strict=True)
        starts = xp.hstack([xp.broadcast_to(part, (self.count, part.shape[-1])) for part in values])
        scatter = self._pattern[1] * np.where(self._scattered, np.concatenate(reach), 0.02)
        return starts + scatter, xp.concatenate(precision) + 1

    def _shares(self, group_sizes: Any) -> Any:
        """A few EM steps on the group sizes alone."""
        xp, allows = group_sizes.__array_namespace__(), self.slots.allows

        def step(shares: Any) -> Any:
            expected = 0.5 + shares * ((group_sizes / (allows @ shares)) @ allows)
            return expected / expected.sum()

        return repeat(20, step, xp.ones(allows.shape[1]) / allows.shape[1])

    def _membership(self, shares: Any, units: Any) -> Guess:
        xp, model = shares.__array_namespace__(), self.layout.model
        sides, stretch = self.layout.membership.sides, self.layout.membership.stretch
        is_intercept = np.eye(1, model.membership_terms)[0]
        log_odds = xp.log(shares @ (sides > 0) / (shares @ (sides < 0)))
        return Guess(
            xp.outer(log_odds * stretch / 1.7, is_intercept).ravel(),
            xp.repeat(0.5 * units * shares @ np.abs(sides) / stretch**2, model.membership_terms),
            np.tile(0.4 * is_intercept, model.nodes),
        )

    def _equation(self, number: int, pilot: Pilot, shares: Any) -> tuple[Guess, Guess | None]:
        """Its coefficients, and any scales."""
        xp, regression = shares.__array_namespace__(), self.layout.owners[number]
        strata, terms = np.array(regression.cells.pairs)[:, 0], regression.coefficient_terms
        group = (self.slots.cell(number) == np.arange(len(strata))[:, None, None]).any(1).argmax(1)
        sizes = pilot.size[group] * shares[strata] / (self.slots.allows @ shares)[group]

        def owned(partition: tuple[int, ...]) -> np.ndarray:
            return np.eye(1 + max(partition))[list(partition)]

        def pooled(by_cell: Any, partition: tuple[int, ...]) -> Any:
            weights = owned(partition) * (sizes + 1)[:, None]
            return by_cell @ weights / weights.sum(0)

        means = pilot.mean[group] + self._pattern[0][number, :, : len(strata)] * pilot.sd[group]
        intercepts = pooled(regression.outcome.index_for(means), regression.partitions[0])
        # Few responses leave least squares free to give any slope.
        slopes = xp.clip(pilot.slopes, -2, 2)[terms[terms > 0] - 1]
        coefficients = Guess(
            xp.hstack([intercepts, xp.broadcast_to(slopes, (self.count, len(slopes)))]),
            xp.concatenate([pilot.information * sizes @ owned(p) for p in regression.partitions]),
            0.2 * (terms == 0),
        )
        if not regression.scale_index:
            return coefficients, None
        is_spread = isinstance(regression.outcome, Continuous)
        log_scales = xp.log(0.85 * pilot.sd[group]) if is_spread else -xp.ones(len(strata))
        precision = (2 if is_spread else 0.2) * sizes @ owned(regression.scale_index)
        values = pooled(log_scales, regression.scale_index)
        return coefficients, Guess(values, precision, np.ones(len(values)))
