"""Models for a unit's stratum, given its covariates.

Each has one linear index for each *node*, one fewer than there are strata. A stratum's *path*
holds a number for each node, and says how the stratum's probability uses that node.
"""

from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat_kernels.links import Factor, Probit
from jaxstrat_kernels.normal import both_tails

Paths = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class SequentialProbit:
    """A tree of binary probits. A path holds 1 or -1 for the branch taken, 0 off the path."""

    paths: Paths
    conjugate: ClassVar[bool] = True

    def factor(self, path: Array, index: Array) -> tuple[Factor, Array]:
        """Each slot's probability (slot, row) and its log's slopes (slot, node, row)."""
        (mantissa, exponent), score = Probit().factor(path, index)
        steps = (Factor(mantissa[:, node], exponent[:, node]) for node in range(len(index)))
        return reduce(Factor.times, steps), score

    def probabilities(self, index: Array) -> Array:
        """Every stratum's probability: (node, row) to (stratum, row)."""
        left, right = both_tails(index)
        sides = np.array(self.paths).T[..., None]
        steps = (
            jnp.where(side > 0, left[node], jnp.where(side < 0, right[node], 1))
            for node, side in enumerate(sides)
        )
        return reduce(jnp.multiply, steps)


@dataclass(frozen=True)
class MultinomialLogit:
    """Log odds against a reference stratum. A path holds 1 at the stratum's own node."""

    paths: Paths
    conjugate: ClassVar[bool] = False

    def factor(self, path: Array, index: Array) -> tuple[Factor, Array]:
        """Each slot's probability (slot, row) and its log's slopes (slot, node, row)."""
        largest = jnp.maximum(reduce(jnp.maximum, index), 0)
        odds = jnp.exp(index - largest)
        mantissa = 1 / reduce(jnp.add, odds, jnp.exp(-largest))
        exponent = sum(path[:, node] * index[node] for node in range(len(index))) - largest
        return Factor(mantissa, exponent), path - odds * mantissa

    def probabilities(self, index: Array) -> Array:
        """Every stratum's probability: (node, row) to (stratum, row)."""
        (mantissa, exponent), _ = self.factor(jnp.array(self.paths, index.dtype)[..., None], index)
        return mantissa * jnp.exp(exponent)
