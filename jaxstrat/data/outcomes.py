"""How users describe an outcome: its family, its formula and what its cells share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from jaxstrat.data import formula
from jaxstrat.data.checks import WHICH, Refuse
from jaxstrat.data.design import centre_and_scale
from jaxstrat.data.expression import Expression
from jaxstrat.data.table import Table
from jaxstrat.errors import ModelError, require_choice
from jaxstrat_kernels.families import Family, bernoulli, gaussian
from jaxstrat_kernels.links import Logit, Probit

# Across cells: one value, one each, or one for each listed group of cells and one each elsewhere.
Sharing = Literal["shared", "separate"] | Sequence[Sequence[str]]
LINKS: dict[str, Probit | Logit] = {"probit": Probit(), "logit": Logit()}


@dataclass(frozen=True)
class Outcome(ABC):
    """What all families have in common.

    Every cell has its own intercept. `slopes` says what the cells share, for all terms or as
    {term: sharing} with the other terms shared. With `defined_if`, the outcome exists only where
    that intermediate is 1.
    """

    formula: str
    _: KW_ONLY
    slopes: Sharing | Mapping[str, Sharing] = "shared"
    defined_if: str | None = None

    def __post_init__(self) -> None:
        formula.parse(self.formula, response=True)

    @property
    def response(self) -> Expression:
        response = formula.parse(self.formula, response=True).response
        assert response is not None
        return response

    @property
    def terms(self) -> tuple[Any, ...]:
        return formula.parse(self.formula, response=True).terms

    @property
    def scale_sharing(self) -> Sharing | None:
        """None for a family without a scale."""
        return None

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
    def prior_sd(self, slopes: int) -> tuple[float, float]:
        """Of an intercept and of each of so many slopes, on the standardised scale."""

    @property
    def information(self) -> float:
        """About the index from one typical unit, for a family without a scale."""
        return 1.0

    @abstractmethod
    def standard_scale(self, response: Any, weight: Any, refuse: Refuse) -> tuple[Any, Any]:
        """Check the response over the rows with weight, and give its centre and scale."""

    def index_for(self, mean: Any) -> Any:
        """Roughly, the linear index that gives this standardised mean."""
        return mean


@dataclass(frozen=True)
class Gaussian(Outcome):
    """A normal outcome. `scale` says which cells share a standard deviation."""

    _: KW_ONLY
    scale: Sharing = "separate"

    @property
    def scale_sharing(self) -> Sharing:
        return self.scale or "separate"

    @property
    def family(self) -> Family:
        return gaussian.Gaussian()

    @property
    def description(self) -> str:
        return "normal"

    def prior_sd(self, slopes: int) -> tuple[float, float]:
        return 2.5, 1.0

    def standard_scale(self, response: Any, weight: Any, refuse: Refuse) -> tuple[Any, Any]:
        centre, scale, constant = centre_and_scale(response, weight)
        refuse(constant, f"The outcome {self.response.text!r} is constant where it is defined.")
        xp, seen = weight.__array_namespace__(), weight > 0
        ends = [xp.where(seen, response, centre).min(), xp.where(seen, response, centre).max()]
        refuse(
            xp.all(~seen | (response == ends[0]) | (response == ends[1])),
            f"The outcome {self.response.text!r} has only two values, so it is not normal: use "
            "Bernoulli.",
        )
        return centre, scale


@dataclass(frozen=True)
class Bernoulli(Outcome):
    """A binary outcome. `event` names the level that counts as 1, unless the column is 0/1."""

    _: KW_ONLY
    link: Literal["probit", "logit"] = "probit"
    event: Hashable = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("link", self.link, LINKS)
        if self.event is not None and not self.response.is_column:
            raise ModelError("`event` needs a plain column as the response.")

    def read(self, table: Table, defined: np.ndarray) -> dict[str, np.ndarray]:
        if not self.response.is_column:
            return super().read(table, defined)
        name = self.response.text
        column = name if self.event is None else (name, self.event)
        remedy = f"write Bernoulli({self.formula!r}, event=level), or `event` in a specification"
        return {name: table.binary(column, defined, remedy)}

    @property
    def family(self) -> Family:
        return bernoulli.Bernoulli(LINKS[self.link])

    @property
    def description(self) -> str:
        event = "" if self.event is None else f" (1 means {self.event!r})"
        return f"binary{event} with a {self.link} link"

    def prior_sd(self, slopes: int) -> tuple[float, float]:
        # A standard normal probit is a uniform probability. A logit needs room in its long tails.
        return 1.0 if self.link == "probit" else 2.5, LINKS[self.link].stretch / slopes**0.5

    @property
    def information(self) -> float:
        return 0.5 / LINKS[self.link].stretch ** 2

    def standard_scale(self, response: Any, weight: Any, refuse: Refuse) -> tuple[Any, Any]:
        refuse(
            (weight > 0) & (response != 0) & (response != 1),
            f"The response {self.response.text!r} is neither 0 nor 1 in {WHICH}.",
        )
        return 0.0, 1.0

    def index_for(self, mean: Any) -> Any:
        xp = mean.__array_namespace__()
        mean = xp.clip(mean, 0.01, 0.99)
        return xp.log(mean / (1 - mean)) * LINKS[self.link].stretch / Logit.stretch
