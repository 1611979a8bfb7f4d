"""Outcomes on a continuous scale."""

import math
import re
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from jaxstrat.data.checks import WHICH, Refuse
from jaxstrat.data.design import centre_and_scale
from jaxstrat.data.expression import Expression
from jaxstrat.data.outcomes.outcome import Affine, Outcome, Sharing, Standardised
from jaxstrat.errors import ModelError, require_number
from jaxstrat_kernels.control import repeat
from jaxstrat_kernels.families import gaussian, log_normal, student_t, truncated_normal
from jaxstrat_kernels.families.family import Family

_NO_LIMIT = 1e4  # standard deviations from the mean


@dataclass(frozen=True)
class Continuous(Outcome):
    """A family of location and scale. `scale` says which cells share one."""

    _: KW_ONLY
    scale: Sharing = "separate"

    @property
    def scale_sharing(self) -> Sharing:
        return self.scale or "separate"

    def prior_sd(self, slopes: int) -> tuple[float, float]:
        return 2.5, 1.0

    def standard_scale(self, response: Any, weight: Any, refuse: Refuse) -> tuple[Any, Any]:
        """Check the response over the rows with weight, and give its centre and scale."""
        centre, scale, constant = centre_and_scale(response, weight)
        refuse(constant, f"The outcome {self.name!r} is constant where it is defined.")
        xp, seen = weight.__array_namespace__(), weight > 0
        ends = [xp.where(seen, response, centre).min(), xp.where(seen, response, centre).max()]
        refuse(
            xp.all(~seen | (response == ends[0]) | (response == ends[1])),
            f"The outcome {self.name!r} has only two values, so it is not {self.description}: use "
            "Bernoulli.",
        )
        return centre, scale

    def standardise(self, response: Any, weight: Any, refuse: Refuse) -> list[Standardised]:
        units = Affine(*self.standard_scale(response, weight, refuse))
        standard = (response - units.shift) / units.scale
        jacobian = -weight.__array_namespace__().log(units.scale)
        return [Standardised(standard, True, units, units, units, log_constant=jacobian)]


@dataclass(frozen=True)
class Gaussian(Continuous):
    """A normal outcome."""

    family: ClassVar[Family] = gaussian.Gaussian()

    @property
    def description(self) -> str:
        return "normal"


@dataclass(frozen=True)
class StudentT(Continuous):
    """An outcome with heavy tails: Student's t with `df` degrees of freedom."""

    _: KW_ONLY
    df: float = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 < require_number("df", self.df) < math.inf:
            raise ModelError(
                f"`df` must be finite and above 1, so that means exist, not {self.df}."
            )

    @property
    def family(self) -> Family:
        return student_t.StudentT(float(self.df))

    @property
    def description(self) -> str:
        return f"Student's t with {self.df:g} degrees of freedom"

    def standardise(self, response: Any, weight: Any, refuse: Refuse) -> list[Standardised]:
        """Outliers are pulled in for least squares, or they would set the prior of the scales."""
        xp, (one,) = weight.__array_namespace__(), super().standardise(response, weight, refuse)

        def fit_t4(estimate: Any) -> Any:
            squares = (one.response - estimate[0]) ** 2
            trust = weight * 5 / (4 + squares / estimate[1])
            return xp.stack([trust @ one.response / trust.sum(), trust @ squares / weight.sum()])

        centre, variance = repeat(30, fit_t4, xp.asarray([0.0, 1.0]))
        reach = 6 * xp.sqrt(variance)
        return [one._replace(linearised=xp.clip(one.response, centre - reach, centre + reach))]


@dataclass(frozen=True)
class LogNormal(Continuous):
    """A positive outcome with a normal logarithm. Its estimands are in its own units."""

    family: ClassVar[Family] = log_normal.LogNormal()

    @property
    def description(self) -> str:
        return "log-normal"

    def enters_as(self, factor: Expression) -> bool:
        inside = re.fullmatch(r"(?:np\.)?log\(`?(.*?)`?\)", factor.text)
        return inside is not None and inside[1] == self.name

    def standardise(self, response: Any, weight: Any, refuse: Refuse) -> list[Standardised]:
        xp = weight.__array_namespace__()
        refuse(
            (weight > 0) & (response <= 0),
            f"The outcome {self.name!r} is 0 or less in {WHICH}, so it is not {self.description}. "
            "For zeros, add an intermediate that is 1 where it is positive, and name that in "
            "`zero_unless`.",
        )
        logs = xp.log(xp.where(weight > 0, response, 1))
        (one,) = super().standardise(logs, weight, refuse)
        return [
            one._replace(
                value=Affine(0.0, xp.exp(one.term.shift)),
                constants={"log_sd": one.term.scale},
                log_constant=one.log_constant - logs,
            )
        ]


@dataclass(frozen=True)
class _Truncated(Continuous):
    """A mixin that confines the family after it between two limits."""

    _: KW_ONLY
    lower: float = -math.inf
    upper: float = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        if not require_number("lower", self.lower) < require_number("upper", self.upper):
            raise ModelError(
                f"`lower` must be below `upper`, unlike {self.lower} and {self.upper}."
            )
        if not any(map(math.isfinite, self._limits)):
            raise ModelError(f"{type(self).__name__} needs a limit, as `lower` or `upper`.")

    @property
    def _limits(self) -> tuple[float, float]:
        """On the scale of the regression."""
        return self.lower, self.upper

    @property
    def description(self) -> str:
        whole = super().description  # type: ignore[safe-super]
        return f"{whole}, truncated to [{self.lower:g}, {self.upper:g}]"

    def standardise(self, response: Any, weight: Any, refuse: Refuse) -> list[Standardised]:
        refuse(
            (weight > 0) & ((response < self.lower) | (response > self.upper)),
            f"The outcome {self.name!r} lies outside [{self.lower:g}, {self.upper:g}] in {WHICH}.",
        )
        xp, (one,) = weight.__array_namespace__(), super().standardise(response, weight, refuse)
        lower, upper = (
            xp.clip((limit - one.term.shift) / one.term.scale, -_NO_LIMIT, _NO_LIMIT)
            for limit in self._limits
        )
        return [one._replace(constants={**one.constants, "lower": lower, "upper": upper})]


@dataclass(frozen=True)
class TruncatedNormal(_Truncated, Gaussian):
    """A normal outcome that cannot fall below `lower` or above `upper`."""

    family = truncated_normal.TruncatedNormal()


@dataclass(frozen=True)
class TruncatedLogNormal(_Truncated, LogNormal):
    """A log-normal outcome that cannot fall below `lower` or above `upper`, in its own units."""

    family = log_normal.TruncatedLogNormal()

    @property
    def _limits(self) -> tuple[float, float]:
        lower, upper = (math.log(x) if x > 0 else -math.inf for x in (self.lower, self.upper))
        return lower, upper
