"""What all outcomes have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from jaxstrat.data import formula
from jaxstrat.data.checks import Refuse
from jaxstrat.data.expression import Expression
from jaxstrat.data.table import MISSING, Missing, Table
from jaxstrat.errors import ModelError, require_choice
from jaxstrat_kernels.families.family import Family

# Across cells: one value, one each, or one for each listed group of cells and one each elsewhere.
Sharing = Literal["shared", "separate"] | Sequence[Sequence[str]]


class Affine(NamedTuple):
    """From the kernels' scale to the user's."""

    shift: Any = 0.0
    scale: Any = 1.0


class Standardised(NamedTuple):
    """One equation's response as the kernels take it, and the ways back."""

    response: Any
    at_risk: Any = True  # which of the rows with an outcome reach this equation
    term: Affine = Affine()  # from the response to a term in a later outcome's formula
    value: Affine = Affine()  # from what the family averages to the outcome's units
    linear_index: Affine = Affine()
    constants: Mapping[str, Any] = {}  # fields of the family
    log_constant: Any = 0.0  # what the family's density leaves out, for each row
    linearised: Any = None  # a stand-in for the response in least squares
    information: Any = None  # about the index from one unit, unless the residuals show it


@dataclass(frozen=True)
class Outcome(ABC):
    """A response and its regression in each cell, which is a stratum in an arm.

    Args:
        formula: Every cell has its own intercept.
        slopes: What the cells share, for all terms or as {term: sharing} with the others shared.
        defined_if: The intermediate that must be 1 for the outcome to exist.
        zero_unless: The intermediate that must be 1 for it to be anything but 0.
        missing: "at random" accepts blanks where the outcome exists.
    """

    formula: str
    _: KW_ONLY
    slopes: Sharing | Mapping[str, Sharing] = "shared"
    defined_if: str | None = None
    zero_unless: str | None = None
    missing: Missing = None
    scale_name: ClassVar[str] = "sigma"

    def __post_init__(self) -> None:
        formula.parse(self.formula, response=True)
        require_choice("setting of `missing` called", self.missing, MISSING)
        if self.zero_unless is not None and self.zero_unless == self.defined_if:
            raise ModelError(
                f"{self.name!r} cannot be both undefined and 0 where {self.defined_if!r} is 0."
            )
        with np.errstate(all="ignore"):
            zeros = dict.fromkeys(self.response.columns, np.zeros(()))
            if self.zero_unless is not None and self.response.evaluate(zeros, np) != 0:
                raise ModelError(
                    f"{self.name!r} is not 0 where its column is, so it cannot have `zero_unless`. "
                    "For a logarithm, use LogNormal."
                )

    @property
    def response(self) -> Expression:
        response = formula.parse(self.formula, response=True).response
        assert response is not None
        return response

    @property
    def name(self) -> str:
        return self.response.text

    @property
    def terms(self) -> tuple[Any, ...]:
        return formula.parse(self.formula, response=True).terms

    @property
    def scale_sharing(self) -> Sharing | None:
        """None for a family without a scale."""
        return None

    @property
    def equation_names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def measures(self) -> dict[str, np.ndarray]:
        """What its estimands average, as weights on each equation's value and lastly on 1."""
        return {self.name: np.array([1.0, 0.0])}

    def enters_as(self, factor: Expression) -> bool:
        """Whether this is the form in which a later outcome's formula may use it."""
        return factor.text == self.name

    def read(self, table: Table, defined: np.ndarray) -> dict[str, np.ndarray]:
        return {name: table.numbers(name, defined) for name in self.response.columns}

    @property
    @abstractmethod
    def family(self) -> Family:
        """The kernel that does the arithmetic."""

    @property
    @abstractmethod
    def description(self) -> str:
        """Completes "the outcome is ..."."""

    @abstractmethod
    def standardise(self, response: Any, weight: Any, refuse: Refuse) -> list[Standardised]:
        """Check the response over the rows with weight, and prepare it for each equation."""

    @abstractmethod
    def prior_sd(self, slopes: int) -> tuple[float, float]:
        """Of an intercept and of each of so many slopes, on the standardised scale."""

    def prior_intercepts(self, slopes: int) -> list[float]:
        """The prior mean of each equation's intercepts."""
        return [0.0]

    def index_for(self, mean: Any) -> Any:
        """Roughly, the linear index that gives this mean of the linearised response."""
        return mean
