"""Outcomes that count something."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from jaxstrat.data.checks import WHICH, Refuse
from jaxstrat.data.outcomes.outcome import Affine, Outcome, Sharing, Standardised
from jaxstrat.errors import ModelError, require_number
from jaxstrat_kernels.families import negative_binomial, poisson
from jaxstrat_kernels.families.counts import stirling_remainder
from jaxstrat_kernels.families.family import Family


@dataclass(frozen=True)
class Count(Outcome):
    """The outcome is `origin + step * count`, and the log of the count's mean is linear."""

    _: KW_ONLY
    origin: float = 0
    step: float = 1
    distribution: ClassVar[str]
    typical_dispersion: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        origin, step = require_number("origin", self.origin), require_number("step", self.step)
        if not (step > 0 and math.isfinite(origin + step)):
            raise ModelError(
                "`origin` and `step` must be finite, and `step` positive. To count down, subtract "
                "in the formula."
            )

    @property
    def description(self) -> str:
        plain = (self.origin, self.step) == (0, 1)
        shape = "" if plain else f"{self.origin:g} plus {self.step:g} times "
        return f"{shape}a {self.distribution} count with a log link"

    def prior_sd(self, slopes: int) -> tuple[float, float]:
        return 1.0, slopes**-0.5

    def standardise(self, response: Any, weight: Any, refuse: Refuse) -> list[Standardised]:
        xp, units = weight.__array_namespace__(), Affine(float(self.origin), float(self.step))
        steps = xp.where(weight > 0, (response - units.shift) / units.scale, 0)
        count = xp.abs(xp.round(steps))
        first = ", ".join(f"{units.shift + k * units.scale:g}" for k in range(3))
        refuse(
            xp.abs(steps - count) > 1e-5,
            f"The outcome {self.name!r} must be one of {first} and so on, but is not in {WHICH}. "
            "See `origin`, `step` and `zero_unless`.",
        )
        mean = count @ weight / weight.sum()
        refuse(mean == 0, f"The outcome {self.name!r} is constant where it is defined.")
        return [
            Standardised(
                count,
                term=units,
                value=units,
                linear_index=Affine(xp.log(mean)),
                constants={"log_centre": xp.log(mean)},
                log_constant=-stirling_remainder(count),
                linearised=2 * xp.log(0.5 + 0.5 * count / mean),
                information=mean / (1 + self.typical_dispersion * mean),
            )
        ]


@dataclass(frozen=True)
class Poisson(Count):
    """A count whose variance equals its mean. The outcome is `origin + step * count`."""

    family: ClassVar[Family] = poisson.Poisson()
    distribution = "Poisson"


@dataclass(frozen=True)
class NegativeBinomial(Count):
    """A count with the variance mean + dispersion * mean^2.

    `dispersion` says which cells share one. The outcome is `origin + step * count`.
    """

    _: KW_ONLY
    dispersion: Sharing = "shared"
    family: ClassVar[Family] = negative_binomial.NegativeBinomial()
    distribution = "negative binomial"
    scale_name = "dispersion"
    typical_dispersion = 0.3

    @property
    def scale_sharing(self) -> Sharing:
        return self.dispersion or "separate"
