"""Models for a unit's stratum, given its covariates.

Each has one linear index for each *node*, one fewer than there are strata. A stratum's *path*
holds a number for each node, and says how the stratum's probability uses that node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.links import Factor, Probit
from jaxstrat_kernels.normal import tails_to_average

Paths = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class SequentialProbit:
    """A tree of binary probits. A path holds 1 or -1 for the branch taken, 0 off the path."""

    paths: Paths
    conjugate: ClassVar[bool] = True

    def factor(self, path: Array, indices: Sequence[Array]) -> tuple[Factor, Sequence[Array]]:
        """The probability of each row's path, and its log's slope in each node's index."""
        steps, scores = zip(*map(Probit().factor, path, indices), strict=True)
        return reduce(Factor.times, steps), scores

    def probabilities(self, indices: Sequence[Array]) -> list[Array]:
        """Every stratum's probability."""
        tails = [tails_to_average(index) for index in indices]
        return [
            reduce(jnp.multiply, (tails[node][side < 0] for node, side in enumerate(path) if side))
            for path in self.paths
        ]


@dataclass(frozen=True)
class MultinomialLogit:
    """Log odds against a reference stratum. A path holds 1 at the stratum's own node."""

    paths: Paths
    conjugate: ClassVar[bool] = False

    def factor(self, path: Array, indices: Sequence[Array]) -> tuple[Factor, Sequence[Array]]:
        """The probability of each row's path, and its log's slope in each node's index."""
        largest, odds, normaliser = _shifted_odds(indices)
        exponent = sum(own * index for own, index in zip(path, indices, strict=True)) - largest
        scores = [own - odd * normaliser for own, odd in zip(path, odds, strict=False)]
        return Factor(normaliser, exponent), scores

    def probabilities(self, indices: Sequence[Array]) -> list[Array]:
        """Every stratum's probability."""
        _, odds, normaliser = _shifted_odds(indices)
        return [odds[(*path, 1).index(1)] * normaliser for path in self.paths]


def _shifted_odds(indices: Sequence[Array]) -> tuple[Array, list[Array], Array]:
    """The largest index; the odds relative to it, the reference's last; one over their sum."""
    largest = jnp.maximum(reduce(jnp.maximum, indices), 0)
    odds = [jnp.exp(index - largest) for index in (*indices, jnp.zeros_like(largest))]
    return largest, odds, 1 / reduce(jnp.add, odds)
