"""The structure of a selection model, and the arrays that it is fitted to.

Equation 0 is the outcome's. The others are probits, each defined only where the next one is.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.blocks import Blocks


class Parameters(NamedTuple):
    """The three parts of the parameter vector, on the standardised scale."""

    coefficients: list[Array]  # for each equation
    log_scales: Array
    dependence: Array  # (arm, pair of equations): the atanh of a partial correlation


@dataclass(frozen=True)
class Model:
    """All that fixes the compiled program. Two arms that share a part have one copy of it."""

    widths: tuple[int, ...]  # how many coefficients each equation has
    scales: int  # 0 for a binary outcome
    correlations: int  # how many matrices

    @property
    def equations(self) -> int:
        return len(self.widths)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [(first, second) for second in range(self.equations) for first in range(second)]

    @property
    def probits(self) -> range:
        """The equations whose response is binary."""
        return range(bool(self.scales), self.equations)

    @property
    def first_scale(self) -> int:
        return sum(self.widths)

    @property
    def first_dependence(self) -> int:
        return self.first_scale + self.scales

    @property
    def size(self) -> int:
        return self.first_dependence + self.correlations * len(self.pairs)

    def split(self, vector: Array) -> Parameters:
        return Parameters(
            [vector[start:end] for start, end in pairwise(accumulate(self.widths, initial=0))],
            vector[self.first_scale : self.first_dependence],
            vector[self.first_dependence :].reshape(self.correlations, -1),
        )


class Rows(NamedTuple):
    """One block of rows."""

    weight: Array  # (row,) a frequency; 0 for padding
    arm: Array
    observed: Array  # 1 where the outcome is seen
    responses: tuple[Array, ...]  # for each equation; a binary one is 1 or -1; 0 where undefined
    designs: tuple[Array, ...]  # (coefficient, row); 0 where the equation is undefined


class Units(NamedTuple):
    """The affine maps from the standardised scale back to the user's."""

    matrix: Array  # (coefficient, coefficient)
    shift: Array
    response_scale: Array
    loglik_shift: Array


class Counterfactuals(NamedTuple):
    """The outcome's design with every unit in one arm, and then in the other."""

    weight: Array
    control: Array
    treated: Array


class Data(NamedTuple):
    """Everything that may change without compiling again."""

    blocks: Blocks
    units: Units
    start: Array  # least squares, with no correlation
    counterfactuals: Blocks | None  # None if the model has no effect to report
    clusters: Array | None = None  # (block, row) numbered from 0
    prior_sd: Array | None = None  # of each coefficient
    latents: tuple[Array, ...] = ()  # (block, row) for each probit but the last; see `joint`

    @property
    def size(self) -> Array:
        """How many units there are."""
        return self.blocks.rows.weight.sum(dtype=float)


def by_arm(values: Array, arm: Array) -> Array:
    """Each row's value of something that is one for both arms, or one for each."""
    return values[0] if len(values) == 1 else jnp.where(arm > 0, values[1], values[0])


def arm_design(copies: int, arm: Array) -> Array:
    """The design of such a thing, shaped (copy, row)."""
    return jnp.ones_like(arm)[None] if copies == 1 else jnp.stack([1 - arm, arm])
