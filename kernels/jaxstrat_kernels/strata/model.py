"""The structure of a principal-strata model, and the arrays that it is fitted to."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from jax import Array

from jaxstrat_kernels.blocks import Blocks
from jaxstrat_kernels.families import Family
from jaxstrat_kernels.strata.membership import MultinomialLogit, SequentialProbit


class Parameters(NamedTuple):
    """The three parts of the parameter vector, on the standardised scale."""

    membership: list[Array]  # for each node
    coefficients: Array
    log_scales: Array


@dataclass(frozen=True)
class Model:
    """All that fixes the compiled program. A *cell* is a stratum in an arm, with an outcome.

    Sharing, ties and exclusion restrictions are just repeated entries in the two index maps.
    """

    membership: SequentialProbit | MultinomialLogit
    membership_terms: int
    family: Family
    cells: tuple[tuple[int, int], ...]  # (stratum, arm)
    coefficient_index: tuple[tuple[int, ...], ...]  # (cell, term) to a coefficient
    scale_index: tuple[int, ...]  # cell to a scale; empty if the family has none
    excluded: tuple[int, ...]  # strata whose outcome does not depend on assignment

    @property
    def strata(self) -> int:
        return len(self.membership.paths)

    @property
    def nodes(self) -> int:
        return self.strata - 1

    @property
    def coefficients(self) -> int:
        return 1 + max(map(max, self.coefficient_index))

    @property
    def scales(self) -> int:
        return 1 + max(self.scale_index, default=-1)

    @property
    def first_coefficient(self) -> int:
        return self.nodes * self.membership_terms

    @property
    def first_scale(self) -> int:
        return self.first_coefficient + self.coefficients

    @property
    def size(self) -> int:
        return self.first_scale + self.scales

    @property
    def contrasts(self) -> dict[int, tuple[int, int]]:
        """The control and treated cells of each stratum that has an outcome in both arms."""
        return {
            stratum: (self.cells.index((stratum, 0)), self.cells.index((stratum, 1)))
            for stratum in range(self.strata)
            if (stratum, 0) in self.cells and (stratum, 1) in self.cells
        }

    def split(self, vector: Array) -> Parameters:
        terms = self.membership_terms
        return Parameters(
            [vector[start : start + terms] for start in range(0, self.first_coefficient, terms)],
            vector[self.first_coefficient : self.first_scale],
            vector[self.first_scale :],
        )


class Slot(NamedTuple):
    """For each row of a block, one of the strata that its observed group allows."""

    closed: Array  # (row,) 1 where the group has no stratum left for this slot
    stratum: Array  # (row,)
    path: Array  # (node, row)
    design: Array  # (coefficient, row) the outcome terms, placed by the slot's cell
    scale_design: Array  # (scale, row) indicators


class Rows(NamedTuple):
    """One block of rows."""

    weight: Array  # (row,) a frequency; 0 for padding
    assigned: Array  # (row,)
    response: Array  # (row,) 0 where undefined
    observed: Array  # (row,) 1 where the outcome is defined
    membership_terms: Array  # (term, row)
    outcome_terms: Array  # (term, row)
    slots: tuple[Slot, ...]


class Units(NamedTuple):
    """The affine maps from the standardised scale back to the user's."""

    matrix: Array  # (parameter, parameter); it maps log scales to log scales
    shift: Array
    response_centre: Array
    response_scale: Array
    loglik_shift: Array


class Prior(NamedTuple):
    """Default priors on the standardised scale, and the user's own in the user's units."""

    mean: Array  # of the normal prior on each parameter that is not a scale
    sd: Array
    residual_variance: Array  # of the response about its regression on the covariates
    is_default: Array  # (parameter,)
    custom: tuple[tuple[Array, Any], ...]  # parameter numbers, and a NumPyro distribution


class Box(NamedTuple):
    """Limits on the values `matrix @ parameters`, which lie between `lower` and `upper`.

    The first values may also have to exceed linear functions of those before them.
    """

    matrix: Array
    inverse: Array
    lower: Array  # -inf where there is none
    upper: Array
    floors: Array  # (value, function, value)


class Data(NamedTuple):
    """Everything that may change without compiling again."""

    blocks: Blocks
    units: Units
    prior: Prior
    box: Box | None
    starts: Array  # (start, parameter)
    frame: Array  # a square root of the covariance that known strata would give
