"""Signs, in a finished fit, that the data contradict the model or say little about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, softmax

from jaxstrat.data.outcomes import Continuous, Poisson
from jaxstrat.data.sample import Sample
from jaxstrat.errors import listed
from jaxstrat.strata.layout import Layout, Regression
from jaxstrat.strata.rows import Slots
from jaxstrat_kernels.families.family import VARIANCE_RATE
from jaxstrat_kernels.families.gaussian import Gaussian
from jaxstrat_kernels.strata.model import Data, Model

_CONTRADICTION = 3.0  # binomial standard errors, which overstate those of a fitted count
_HEAVY_TIE = 0.1  # of the outcomes
_DRAWS = 8  # over which expected counts are averaged


def collapsed_scales(model: Model, shares: Any, parameters: Any, data: Data) -> Any:
    """Whether each scale's units have next to no spread, so that its default prior sets it."""
    xp, rows, collapsed = shares.__array_namespace__(), data.blocks.rows, []
    arms = xp.stack([xp.sum(rows.weight * (rows.assigned == k), dtype=float) for k in (0, 1)])
    for k, (equation, span) in enumerate(zip(model.equations, model.scale_spans, strict=True)):
        if not equation.scales:
            continue
        stratum, arm = np.array(equation.cells).T
        units = (shares[stratum] * arms[arm]) @ np.eye(equation.scales)[list(equation.scale_index)]
        # The prior adds twice its rate to a sum of squares, which is about `units * variance`.
        from_prior = 2 * VARIANCE_RATE * data.prior.residual_variance[k]
        variance = (parameters[span] / xp.exp(data.units.shift[span])) ** 2
        collapsed.append((units > 50) & (from_prior > 0.4 * units * variance))
    return xp.concatenate(collapsed) & data.prior.is_default[model.first_scale :]


@dataclass(frozen=True)
class Misfit:
    layout: Layout
    slots: Slots
    sample: Sample
    data: Data
    vectors: np.ndarray  # draws, or the one estimate, on the standardised scale

    def warnings(self) -> tuple[str, ...]:
        found = [
            self._contradicted_group(),
            *(self._tied(one) or self._misshapen(one) for one in self.layout.regressions),
            *self._empty_groups(),
            self._unidentified_shares(),
            self._held_by_prior(),
        ]
        return tuple(text for text in found if text)

    def _by_row(self, blocks: Any) -> np.ndarray:
        return np.concatenate(blocks, -1)[..., : len(self.sample.weight)]

    @cached_property
    def _group(self) -> np.ndarray:
        return self.slots.groups_of(self.sample.columns, self.sample.weight, lambda *_: None)

    @cached_property
    def _observed(self) -> np.ndarray:
        """The units in each group."""
        return np.bincount(self._group, self.sample.weight, len(self.slots.arm))

    @cached_property
    def _expected(self) -> np.ndarray:
        """(stratum, arm): the units that the membership model expects, from covariates alone."""
        model, rows = self.layout.model, self.data.blocks.rows
        paths = np.array(model.membership.paths)
        terms, assigned = self._by_row(rows.membership_terms), self._by_row(rows.assigned)
        by_arm = np.transpose([(assigned == arm) * self.sample.weight for arm in (0, 1)])

        def shares(vector: np.ndarray) -> np.ndarray:
            indices = np.array(model.node_coefficients(vector)) @ terms
            if not model.membership.conjugate:
                return softmax(paths @ indices, 0)
            taken = ndtr(indices)
            return np.array([taken[p > 0].prod(0) * (1 - taken[p < 0]).prod(0) for p in paths])

        chosen = self.vectors[:: -(-len(self.vectors) // _DRAWS)]
        return np.mean([shares(vector) @ by_arm for vector in chosen], 0)

    def _contradicted_group(self) -> str | None:
        strata, arm = self.slots.strata, self.slots.arm
        if self._observed[len(strata.groups) :].any():
            return None  # the complete rows need not be typical of all
        expected = np.sum(self.slots.allows * self._expected.T[arm], 1)
        size = np.bincount(arm, self._observed)[arm]
        # Only a group that is too small is named, since each has a counterpart that is too large.
        errors = (expected - self._observed) / np.sqrt(expected * (1 - expected / size) + 1)
        worst = int(errors[: len(strata.groups)].argmax())
        if not errors[worst] > _CONTRADICTION:
            return None
        return (
            f"The data contradict the model, so do not trust these estimates. It expects "
            f"{expected[worst]:,.0f} units with {strata.describe(list(strata.groups)[worst])}, and "
            f"there are {self._observed[worst]:,.0f}. Either an outcome is far from its family "
            "within strata, and the strata have bent to fit its "
            "shape; or monotonicity fails, as when the wrong level of a column counts as 1."
        )

    def _tied(self, regression: Regression) -> str | None:
        outcome, number = regression.outcome, regression.equations[0]
        if not isinstance(outcome, Continuous):
            return None
        seen = self._by_row(self.data.blocks.rows.responses[number].observed) > 0
        with np.errstate(all="ignore"):
            response = outcome.response.evaluate(self.sample.columns, np)
        values, codes = np.unique(response[seen], return_inverse=True)
        counts = np.bincount(codes, self.sample.weight[seen])
        if counts.max() < max(10, _HEAVY_TIE * counts.sum()):
            return None
        return (
            f"{counts.max() / counts.sum():.0%} of the values of {outcome.name} equal "
            f"{values[counts.argmax()]:g}, which no continuous distribution can produce. A stratum "
            "may be describing that value and not its units. Check the answer against a Bernoulli "
            "model for a threshold."
        )

    def _misshapen(self, regression: Regression) -> str | None:
        """A group of one stratum shows the outcome's shape without any mixing."""
        outcome, number = regression.outcome, regression.equations[0]
        if not isinstance(outcome.family, Gaussian) and not isinstance(outcome, Poisson):
            return None
        for where, response, index, weight in self._unmixed_groups(number):
            if isinstance(outcome, Poisson):
                mean = np.exp(self.data.constants[number]["log_centre"] + index)
                sign, remedy = _overdispersion(response, mean, weight), "Use NegativeBinomial."
            else:
                sign = _skew_or_tails(response - index, weight)
                remedy = "Transform the outcome, or use another family."
            if sign:
                return (
                    f"{outcome.name} is far from {outcome.description} where {where}, which is one "
                    f"stratum ({sign}). Elsewhere the model takes such a shape for a mixture of "
                    f"strata, and the effects can be far off, even under exclusion. {remedy}"
                )
        return None

    def _unmixed_groups(self, equation: int) -> Iterator[tuple[str, Any, Any, Any]]:
        """A description of each that is not tiny, and its responses, fitted indices and weights."""
        rows, span = self.data.blocks.rows, self.layout.model.coefficient_spans[equation]
        coefficients = np.float32(np.median(self.vectors[:, span], 0))
        index = self._by_row(coefficients @ rows.slots[0].placements[equation].design)
        response, seen = map(self._by_row, rows.responses[equation][:2])
        for number, (group, allowed) in enumerate(self.slots.strata.groups.items()):
            own = (self._group == number) & (seen > 0)
            if len(allowed) == 1 and self.sample.weight[own].sum() >= 30:
                where = self.slots.strata.describe(group)
                yield where, response[own], index[own], self.sample.weight[own]

    def _empty_groups(self) -> list[str]:
        strata = self.slots.strata
        return [
            f"No unit has {strata.describe(group)}. If none can, rule out "
            f"{listed(strata.names[k] for k in allowed)} by `one_sided`, `monotone` or `drop`."
            for (group, allowed), size in zip(strata.groups.items(), self._observed, strict=False)
            if not size
        ]

    def _unidentified_shares(self) -> str | None:
        if np.linalg.matrix_rank(self.slots.allows) == self.layout.model.strata:
            return None
        return (
            "The observed groups alone do not identify the shares of these strata, so the answer "
            "leans on the outcome's distribution and the covariates."
        )

    def _held_by_prior(self) -> str | None:
        if len(self.vectors) == 1:
            return None
        coefficients, prior = self.vectors[:, : self.layout.model.first_scale], self.data.prior
        # Many slopes are shrunk on purpose, so each is judged by the prior of a lone one.
        sd = np.maximum(prior.sd, 1)
        wide = coefficients.std(0) > 0.6 * sd
        far = np.abs(coefficients.mean(0) - prior.mean) > 4 * sd
        held = np.flatnonzero((wide | far) & prior.is_default[: len(wide)])
        if not len(held):
            return None
        names = listed((self.layout.parameter_names[k] for k in held), 4)
        return (
            f"The default prior holds up {names}: the data say little there, or a covariate "
            "separates a binary response. Try other priors."
        )


def _skew_or_tails(residuals: np.ndarray, weight: np.ndarray) -> str | None:
    size, share = weight.sum(), weight / weight.sum()
    centred = residuals - share @ residuals
    squares = centred**2 / max(share @ centred**2, 1e-30)
    skewness, kurtosis = abs(share @ (np.sign(centred) * squares**1.5)), share @ squares**2
    # Each must be both large and five standard errors from a normal's.
    if skewness > max(1, 12 / size**0.5) or kurtosis - 3 > max(3, 25 / size**0.5):
        return f"skewness {skewness:.1f}, kurtosis {kurtosis:.0f}"
    return None


def _overdispersion(counts: np.ndarray, mean: np.ndarray, weight: np.ndarray) -> str | None:
    ratio = weight @ (counts - mean) ** 2 / (weight @ mean)
    error = np.sqrt(weight @ (mean + 2 * mean**2)) / (weight @ mean)
    return f"variance {ratio:.1f} times the mean" if ratio > 1 + max(0.3, 5 * error) else None
