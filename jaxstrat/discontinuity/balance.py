"""The posterior probability that covariates are balanced across a cutoff, window by window."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from jaxstrat.data.checks import Refuse
from jaxstrat.data.sample import Sample, Schema
from jaxstrat.discontinuity.windows import Windows
from jaxstrat.engine.driver import Program
from jaxstrat.engine.estimator import Effort
from jaxstrat.errors import ModelError, require_number
from jaxstrat.results.columns import Columns, columns_of
from jaxstrat.results.fit import Fit
from jaxstrat.results.tables import Names, tabulate
from jaxstrat_kernels.discontinuity.balance import Hyperprior, Sums
from jaxstrat_kernels.discontinuity.sampler import BalanceSampler, Data

_INTERCEPTS = 1.0, 2.0, 1.0  # the sd of their mean, and the shape and rate of their variance


@dataclass(frozen=True)
class WindowBalance(Windows):
    """A hierarchical model in which each covariate's difference across the cutoff may be zero.

    Args:
        running: The column whose value, beside `cutoff`, decides assignment.
        covariates: Columns fixed beforehand: binary, categorical or continuous.
        bandwidths: Each gives the window of that distance on both sides of the cutoff.
        threshold: The probability of balance that a suggested window must reach throughout.
        spike: The two shapes of the beta prior on the chance that a difference is zero.
        slab: The typical size of one that is not, in standard deviations or as a probit.
    """

    threshold: float = 0.25
    _: KW_ONLY
    spike: Sequence[float] = (1, 1)
    slab: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        shapes = self.spike if isinstance(self.spike, list | tuple) else ()
        numbers = [require_number("slab", self.slab), *(require_number("spike", x) for x in shapes)]
        if len(numbers) != 3 or not all(0 < number < np.inf for number in numbers):
            raise ModelError("`spike` must be two positive numbers, and `slab` one.")
        object.__setattr__(self, "spike", tuple(shapes))

    def lower(self, schema: Schema, effort: Effort) -> "_Plan":
        return _Plan(self, schema, effort)


class _Plan:
    def __init__(self, settings: WindowBalance, schema: Schema, effort: Effort) -> None:
        self.settings, self.effort, self.levels = settings, effort, dict(schema.levels)
        terms: list[str] = []
        sets: dict[str, tuple[int, ...]] = {}
        for name in settings.covariates:
            own = [f"{name}[{level}]" for level in self.levels.get(name, ())[1:]] or [name]
            numbers = range(len(terms), len(terms) + len(own))
            sets[name] = tuple(numbers)
            sets |= {term: (k,) for term, k in zip(own, numbers, strict=True) if len(own) > 1}
            terms += own
        # Many levels seldom all balance at once, so a window is judged by each of them.
        self.judged = {name: k for k, (name, own) in enumerate(sets.items()) if len(own) == 1}
        estimands = settings.named("balanced", list(sets))
        parameters = settings.named("difference", terms) + [f"spike[{h}]" for h in settings.labels]
        self.names = Names(estimands + parameters, estimands, parameters)
        chains, width = effort.chains_for(1024), len(parameters)
        run = chains, int(effort.ess), effort.iterations_for(chains)
        self.program = Program((BalanceSampler(tuple(sets.values()), *run),), 32 * width, chains)

    def arrays(self, columns: Mapping[str, Any], weight: Any, refuse: Refuse) -> Data:
        xp, settings = weight.__array_namespace__(), self.settings
        sides, terms = settings.sides(columns, weight, refuse), []
        for name in settings.covariates:
            codes = columns[name]
            # Each level but the first is set against the later ones and the first.
            for level in range(1, len(self.levels.get(name, ()))):
                at_risk = sides * ((codes == 0) | (codes >= level))
                terms.append((*_moments(1.0 * (codes == level), at_risk), True, 1.0))
            if name not in self.levels:
                terms.append(self._numeric(name, codes, sides, refuse))
        shape = sides.shape[:2]
        count, mean, squares, is_binary, scale = (
            xp.stack([xp.broadcast_to(xp.asarray(one), shape) for one in part], -1)
            for part in zip(*terms, strict=True)
        )
        # An event that never or always happens in a window says nothing there.
        events = xp.sum(count * mean, 1, keepdims=True)
        idle = is_binary & ((events < 0.5) | (events > count.sum(1, keepdims=True) - 0.5))
        count = count * ~idle
        slab = settings.slab, 2.0, settings.slab**2
        prior = Hyperprior(*np.transpose([_INTERCEPTS, slab]), np.array(settings.spike, float))  # type: ignore[call-arg]
        return Data(Sums(count, mean, squares, is_binary[:, 0]), scale[:, 0], prior)

    def _numeric(self, name: str, values: Any, sides: Any, refuse: Refuse) -> tuple[Any, ...]:
        """In a window where a column has at most two values, it is binary."""
        xp, weight = values.__array_namespace__(), sides.sum(1, keepdims=True)
        low = xp.where(weight > 0, values, xp.inf).min(-1)
        high = xp.where(weight > 0, values, -xp.inf).max(-1)
        refuse(low[-1, 0] == high[-1, 0], f"{name!r} is constant in every window. Leave it out.")
        at_an_end = (values == low[..., None]) | (values == high[..., None])
        is_binary = xp.all((weight == 0) | at_an_end, -1)
        size, centre, spread = _moments(values, weight)
        centre = xp.where(is_binary, low, centre)
        scale = xp.where(is_binary, high - low + (high == low), xp.sqrt(spread / size))
        standard = (values - centre[..., None]) / scale[..., None]
        return *_moments(standard, sides), is_binary, xp.where(is_binary, 1, scale)

    def columns(self, raw: Any, data: Data, wanted: Any) -> Columns:
        return columns_of(raw, wanted)

    def result(self, raw: Any, data: Data, sample: Sample) -> Fit:
        settings, columns = self.settings, columns_of(raw)
        by_set = columns.estimate.reshape(-1, len(settings.bandwidths))
        return Fit(
            title=f"Posterior probability of balance across {settings.border}",
            method="gibbs",
            assumptions=(
                settings.description,
                "Covariates are independent given the side: normal if continuous, and otherwise "
                "sequential probits. Each difference is zero or comes from one normal slab.",
            ),
            **tabulate(raw, columns, self.names, self.effort.ess),
            **settings.judged(list(self.judged), by_set[list(self.judged.values())], sample),
        )


def _moments(values: Any, weight: Any) -> tuple[Any, Any, Any]:
    """Along the last axis: the count, the mean and the sum of squares about it."""
    xp, count = weight.__array_namespace__(), weight.sum(-1)
    mean = xp.sum(weight * values, -1) / xp.maximum(count, 1)
    return count, mean, xp.sum(weight * (values - mean[..., None]) ** 2, -1)
