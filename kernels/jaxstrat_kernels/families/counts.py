"""What the families of counts share.

Their densities are written as deviances, which do not cancel in float32 however large a count
is. They leave out `stirling_remainder(count)`, which no parameter changes.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat_kernels.families.family import Family, Rule

_NODES = 28
_LARGEST_LOG = 20.0  # of a mean over the sample's: beyond it the density need only be tiny


def stirling_remainder(x: Any) -> Any:
    """log(x!) - x log(x) + x, for NumPy or JAX arrays of x >= 0."""
    xp, small = x.__array_namespace__(), x < 8
    large, low = xp.where(small, x + 8, x), xp.where(small, x, 0)
    square = (1 / large) ** 2
    series = (1 / 12 - (1 / 360 - (1 / 1260 - square / 1680) * square) * square) / large
    rising = math.prod(low + step for step in range(1, 9))
    back = large * xp.log(large) - 8 - xp.log(rising) - low * xp.log(xp.where(low > 0, low, 1))
    return 0.5 * xp.log(2 * math.pi * large) + series + xp.where(small, back, 0)


@dataclass(frozen=True)
class Counts(Family):
    log_centre: Any = None  # the log of the mean at an index of 0

    @abstractmethod
    def variance_ratio(self, mean: Array, scale: Array) -> Array:
        """The variance over the mean."""

    def log_mean(self, index: Array) -> Array:
        return self.log_centre + jnp.clip(index, -2 * _LARGEST_LOG, _LARGEST_LOG)

    def mean(self, index: Array, scale: Array) -> Array:
        return jnp.exp(self.log_mean(index))

    def rule(self, index: Array, scale: Array) -> Rule:
        """Every likely count, or if those are too many, steps that widen smoothly from 1."""
        mean = self.mean(index, scale)
        ratio = self.variance_ratio(mean, scale)
        sd, last = jnp.sqrt(mean * ratio), _NODES - 1
        lowest = jnp.floor(jnp.maximum(mean - 5 * sd, 0))
        surplus = jnp.maximum(mean + 4 * sd + 6 * ratio - lowest - last, 0)
        # A long tail needs its wide steps late, so that the many small counts keep theirs of 1.
        power = 3 + jnp.log1p(surplus / last) * jnp.maximum(1 - lowest / sd, 0)

        def node(step: Array) -> tuple[Array, Array]:
            growth = surplus / last * jnp.exp((power - 1) * jnp.log(step / last))
            count = lowest + step * (1 + growth)
            log_mass = self.log_density(count, index, scale) - stirling_remainder(count)
            return count, jnp.exp(log_mass) * (1 + power * growth)

        return Rule(np.maximum(np.arange(_NODES), 1e-20), node)
