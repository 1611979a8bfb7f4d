"""The structure of a principal-strata model, and the arrays that it is fitted to."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from jax import Array

from jaxstrat_kernels.blocks import Blocks
from jaxstrat_kernels.families.family import Family
from jaxstrat_kernels.strata.membership import MultinomialLogit, SequentialProbit

Constants = tuple[dict[str, Array], ...]  # the fields of each equation's family that data fix


@dataclass(frozen=True)
class Equation:
    """One response's regression. A *cell* is a stratum in an arm, in which it applies.

    Sharing, ties and exclusion restrictions are just repeated entries in the two index maps.
    A categorical outcome has a binary equation for stopping at each level but the last.
    """

    family: Family
    cells: tuple[tuple[int, int], ...]  # (stratum, arm)
    coefficient_index: tuple[tuple[int, ...], ...]  # (cell, term) to a coefficient
    scale_index: tuple[int, ...]  # cell to a scale; empty if the family has none
    excluded: tuple[int, ...]  # strata whose response does not depend on assignment
    parents: tuple[int, ...] = ()  # earlier equations, whose responses are among its terms
    after: tuple[int, ...] = ()  # the equations of the levels before its own

    @property
    def coefficients(self) -> int:
        return 1 + max(map(max, self.coefficient_index))

    @property
    def scales(self) -> int:
        return 1 + max(self.scale_index, default=-1)


@dataclass(frozen=True)
class Model:
    """All that fixes the likelihood's compiled code.

    The parameters are those of membership, then all coefficients, then all log scales.
    """

    membership: SequentialProbit | MultinomialLogit
    membership_terms: int
    equations: tuple[Equation, ...]

    @property
    def strata(self) -> int:
        return len(self.membership.paths)

    @property
    def nodes(self) -> int:
        return self.strata - 1

    @property
    def first_coefficient(self) -> int:
        return self.nodes * self.membership_terms

    @property
    def coefficient_spans(self) -> list[slice]:
        return _spans(self.first_coefficient, (one.coefficients for one in self.equations))

    @property
    def first_scale(self) -> int:
        return self.coefficient_spans[-1].stop

    @property
    def scale_spans(self) -> list[slice]:
        return _spans(self.first_scale, (one.scales for one in self.equations))

    @property
    def size(self) -> int:
        return self.scale_spans[-1].stop

    def node_coefficients(self, vector: Any) -> list[Any]:
        return [vector[span] for span in _spans(0, [self.membership_terms] * self.nodes)]

    def ancestors(self, number: int) -> list[int]:
        """The equations that this one depends on, directly or not, earliest first."""
        parents = self.equations[number].parents
        return sorted({*parents, *(k for parent in parents for k in self.ancestors(parent))})


def _spans(first: int, sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=first))]


class Placement(NamedTuple):
    """An equation's terms, placed by a slot's cell. They are 0 where it has no response."""

    design: Array  # (coefficient, row)
    scale_design: Array  # (scale, row) indicators


class Slot(NamedTuple):
    """For each row of a block, one of the strata that its observed group allows."""

    closed: Array  # (row,) 1 where the group has no stratum left, and this repeats slot 0
    stratum: Array  # (row,)
    path: Array  # (node, row)
    placements: tuple[Placement, ...]  # for each equation


class Response(NamedTuple):
    """One equation's data in a block of rows."""

    value: Array  # (row,) 0 where it is not observed
    observed: Array  # (row,)
    terms: Array  # (term, row) with every parent's response at 0
    directions: tuple[Array, ...] = ()  # how the terms move with each parent's response


class Rows(NamedTuple):
    """One block of rows."""

    weight: Array  # (row,) a frequency; 0 for padding
    assigned: Array  # (row,)
    membership_terms: Array  # (term, row)
    responses: tuple[Response, ...]
    slots: tuple[Slot, ...]


class Units(NamedTuple):
    """The affine maps from the standardised scale back to the user's."""

    matrix: Array  # (parameter, parameter); it maps log scales to log scales
    shift: Array
    value_shift: Array  # (equation,) for what its family averages
    value_scale: Array
    loglik_shift: Array


class Prior(NamedTuple):
    """Default priors on the standardised scale, and the user's own in the user's units."""

    mean: Array  # of the normal prior on each parameter that is not a scale
    sd: Array
    residual_variance: Array  # (equation,) about the covariates; 0 unless its scale is a spread
    is_default: Array  # (parameter,)
    custom: tuple[tuple[Array, Any], ...]  # parameter numbers, and a NumPyro distribution


class Box(NamedTuple):
    """Limits on the values `matrix @ parameters`, which lie between `lower` and `upper`.

    The first values may also have to exceed linear functions of those before them. The last
    are `fixed`, and a position leaves them out.
    """

    matrix: Array
    inverse: Array
    lower: Array  # -inf where there is none
    upper: Array
    floors: Array  # (value, function, value)
    fixed: Array
    stated: Array  # (parameter,) the fixed ones in the user's units, and otherwise NaN


class Data(NamedTuple):
    """Everything that may change without compiling again."""

    blocks: Blocks
    constants: Constants
    units: Units
    prior: Prior
    box: Box | None
    starts: Array  # (start, parameter)
    frame: Array  # a square root of the covariance that known strata would give
