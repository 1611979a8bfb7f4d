"""Signs, in a finished fit, that the data contradict the model or say little about it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, softmax

from jaxstrat.data.sample import Sample
from jaxstrat.errors import listed
from jaxstrat.strata.layout import Layout
from jaxstrat.strata.rows import Slots
from jaxstrat_kernels.families.gaussian import VARIANCE_RATE
from jaxstrat_kernels.strata.model import Data, Model

_CONTRADICTION = 3.0  # binomial standard errors, which overstate those of a fitted count
_HEAVY_TIE = 0.1  # of the outcomes
_DRAWS = 8  # over which expected counts are averaged


def collapsed_scales(model: Model, shares: Any, scales: Any, data: Data) -> Any:
    """Whether each scale's units have next to no spread, so that its default prior sets it."""
    xp, rows, (stratum, arm) = (
        shares.__array_namespace__(),
        data.blocks.rows,
        np.array(model.cells).T,
    )
    arms = xp.stack([xp.sum(rows.weight * (rows.assigned == k), dtype=float) for k in (0, 1)])
    units = (shares[stratum] * arms[arm]) @ np.eye(model.scales)[list(model.scale_index)]
    # The prior adds twice its rate to a sum of squares, which is about `units * variance`.
    from_prior = 2 * VARIANCE_RATE * data.prior.residual_variance
    variance = (scales / data.units.response_scale) ** 2
    collapsed = (units > 50) & (from_prior > 0.4 * units * variance)
    return collapsed & data.prior.is_default[model.first_scale :]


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
            self._tied_outcomes() or self._misshapen_group(),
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
            indices = np.array(model.split(vector).membership) @ terms  # type: ignore[arg-type]
            if not model.membership.conjugate:
                return softmax(paths @ indices, 0)
            taken = ndtr(indices)
            return np.array([taken[p > 0].prod(0) * (1 - taken[p < 0]).prod(0) for p in paths])

        chosen = self.vectors[:: -(-len(self.vectors) // _DRAWS)]
        return np.mean([shares(vector) @ by_arm for vector in chosen], 0)

    def _contradicted_group(self) -> str | None:
        strata, arm = self.slots.strata, self.slots.arm
        expected = np.sum(self.slots.allows * self._expected.T[arm], 1)
        size = np.bincount(arm, self._observed)[arm]
        # Only a group that is too small is named, since each has a counterpart that is too large.
        errors = (expected - self._observed) / np.sqrt(expected * (1 - expected / size) + 1)
        worst = int(errors.argmax())
        if not errors[worst] > _CONTRADICTION:
            return None
        return (
            f"The data contradict the model, so do not trust these estimates. It expects "
            f"{expected[worst]:,.0f} units with {strata.describe(list(strata.groups)[worst])}, and "
            f"there are {self._observed[worst]:,.0f}. Either the outcome is far from "
            f"{self.layout.outcome.description} within strata, and the strata have bent to fit its "
            "shape; or monotonicity fails, as when the wrong level of a column counts as 1."
        )

    def _tied_outcomes(self) -> str | None:
        if not self.layout.model.scales:
            return None
        seen = self._by_row(self.data.blocks.rows.observed) > 0
        with np.errstate(all="ignore"):
            response = self.layout.outcome.response.evaluate(self.sample.columns, np)
        values, codes = np.unique(response[seen], return_inverse=True)
        counts = np.bincount(codes, self.sample.weight[seen])
        if counts.max() < max(10, _HEAVY_TIE * counts.sum()):
            return None
        return (
            f"{counts.max() / counts.sum():.0%} of the outcomes equal {values[counts.argmax()]:g}, "
            "which no normal distribution can produce. A stratum may be describing that value and "
            "not its units. Check the answer against a Bernoulli model for a threshold."
        )

    def _misshapen_group(self) -> str | None:
        """A group of one stratum shows the outcome's shape without any mixing."""
        model, rows, weight = self.layout.model, self.data.blocks.rows, self.sample.weight
        if not model.scales:
            return None
        coefficients = np.median(self.vectors[:, model.first_coefficient : model.first_scale], 0)
        fitted = np.float32(coefficients) @ rows.slots[0].design
        residuals = self._by_row(rows.response - fitted)
        for number, group in enumerate(self.slots.strata.groups):
            size, own = self._observed[number], self._group == number
            if size < 30 or np.sum(self.slots.cell[:, number] >= 0) != 1:
                continue
            share = weight[own] / size
            centred = residuals[own] - share @ residuals[own]
            squares = centred**2 / max(share @ centred**2, 1e-30)
            skewness = abs(share @ (np.sign(centred) * squares**1.5))
            kurtosis = share @ squares**2
            # Each must be both large and five standard errors from a normal's.
            if skewness > max(1, 12 / size**0.5) or kurtosis - 3 > max(3, 25 / size**0.5):
                return (
                    f"The outcome is far from normal where {self.slots.strata.describe(group)}, "
                    f"which is one stratum (skewness {skewness:.1f}, kurtosis {kurtosis:.0f}). "
                    "Elsewhere the model takes such a shape for a mixture of strata, and the "
                    "effects can be far off, even under exclusion. Transform the outcome."
                )
        return None

    def _empty_groups(self) -> list[str]:
        strata = self.slots.strata
        return [
            f"No unit has {strata.describe(group)}. If none can, rule out "
            f"{listed(strata.names[k] for k in allowed)} by `one_sided`, `monotone` or `drop`."
            for (group, allowed), size in zip(strata.groups.items(), self._observed, strict=True)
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
