"""Estimands, as ratios of sums over strata, and as users' functions of those."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class Ratio(NamedTuple):
    """Each number is a place among the totals, which begin with the size of each stratum."""

    numerator: tuple[tuple[int, float], ...]  # (place, weight)
    denominator: tuple[int, ...]


@dataclass(frozen=True)
class Estimands:
    ratios: tuple[Ratio, ...]
    # From the ratios and the parameters to further estimands. Its code tells one from another.
    derive: Callable[[Array], Array] | None = field(default=None, compare=False, repr=False)
    code: str = ""

    def of(self, totals: Array, parameters: Array, otherwise: Array | None = None) -> Array:
        """What is not finite, such as an empty stratum's mean, is taken from `otherwise`."""

        def mended(values: Array) -> Array:
            if otherwise is None:
                return values
            return jnp.where(jnp.isfinite(values), values, otherwise[: len(values)])

        above, below = np.zeros((2, len(self.ratios), len(totals)))
        for number, ratio in enumerate(self.ratios):
            below[number, list(ratio.denominator)] = 1
            for place, weight in ratio.numerator:
                above[number, place] += weight
        values = mended(jnp.dot(above, totals) / jnp.dot(below, totals))
        if self.derive is None:
            return values
        return mended(jnp.concatenate([values, self.derive(jnp.concatenate([values, parameters]))]))
