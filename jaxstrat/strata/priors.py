"""Default priors, the user's own, and the limits that priors and orderings put on parameters."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxstrat.errors import ModelError, unknown
from jaxstrat.strata.layout import Layout
from jaxstrat_kernels.strata.model import Box, Prior, Units


def check_distribution(name: str, distribution: Any) -> None:
    from numpyro.distributions import Distribution

    if (
        not isinstance(distribution, Distribution)
        or distribution.shape()
        or distribution.is_discrete
    ):
        raise ModelError(
            f"The prior for {name!r} must be a continuous NumPyro distribution of one number, "
            f"such as Normal(0, 1), not {distribution!r}."
        )


@dataclass(frozen=True)
class Priors:
    layout: Layout
    stated: Mapping[str, Any]
    ordering: Sequence[str]

    @cached_property
    def _owner(self) -> dict[int, str]:
        """The key that governs each parameter: its own name, or else the last pattern to match."""
        names = self.layout.parameter_names
        owner: dict[int, str] = {}
        for key in sorted(self.stated, key=lambda key: key in names):
            pattern = re.escape(key) if key in names else re.escape(key).replace(r"\*", ".*")
            matched = [number for number, name in enumerate(names) if re.fullmatch(pattern, name)]
            if not matched:
                raise ModelError(f"In `priors`: {unknown('parameter', key, names)}")
            owner |= dict.fromkeys(matched, key)
        return owner

    def prior(self, residual_variance: Any) -> Prior:
        layout, model = self.layout, self.layout.model
        first_terms = np.eye(1, model.membership_terms)
        mean = np.outer(layout.membership.intercept_means, first_terms).ravel()
        intercept_sd, slope_sd = layout.outcome.prior_sd
        sd = np.where(layout.coefficient_terms == 0, intercept_sd, slope_sd)
        custom = tuple(
            (np.array(numbers), jax.tree.map(lambda x: np.asarray(x, float), distribution))
            for key, distribution in self.stated.items()
            if (numbers := [number for number, owner in self._owner.items() if owner == key])
        )
        fields: dict[str, Any] = {
            "mean": np.concatenate([mean, np.zeros_like(sd)]),
            "sd": np.concatenate([np.full_like(mean, layout.membership.stretch), sd]),
            "is_default": ~np.isin(np.arange(model.size), list(self._owner)),
            "custom": custom,
        }
        return Prior(residual_variance=residual_variance, **fields)

    @cached_property
    def _supports(self) -> dict[int, tuple[float, float]]:
        """The limits of each parameter whose prior has any; on the log scale for a scale."""
        limits = {}
        for number, key in self._owner.items():
            support = self.stated[key].support
            lower = float(getattr(support, "lower_bound", -np.inf))
            upper = float(getattr(support, "upper_bound", np.inf))
            if number >= self.layout.model.first_scale:
                if upper <= 0:
                    raise ModelError(f"The prior {key!r} gives a scale no positive value.")
                lower, upper = np.log(lower) if lower > 0 else -np.inf, np.log(upper)
            if np.isfinite(lower) or np.isfinite(upper):
                limits[number] = lower, upper
        return limits

    @cached_property
    def _gaps(self) -> np.ndarray:
        """A row for each difference of intercepts that must be positive."""
        model = self.layout.model
        intercepts = np.eye(model.size)[
            model.first_coefficient + np.array(self.layout.partitions[0])
        ]
        pairs = [pair for text in self.ordering for pair in self.layout.cells.ordered(text)]
        gaps = np.array([intercepts[high] - intercepts[low] for high, low in pairs])
        return np.unique(gaps.reshape(-1, model.size), axis=0)

    @cached_property
    def free(self) -> list[int]:
        """The parameters that complete the limited quantities to a system of coordinates."""
        identity = np.eye(self.layout.model.size)
        rows = np.vstack([self._gaps, identity[list(self._supports)]])
        if not len(rows):
            return list(range(len(identity)))
        if np.linalg.matrix_rank(rows) < len(rows):
            raise ModelError(
                f"The ordering {list(self.ordering)} is circular: one statement repeats or "
                "contradicts the others, an exclusion restriction or the priors' limits."
            )
        free = np.flatnonzero(~rows.any(0)).tolist()
        for number in np.flatnonzero(rows.any(0)):
            if np.linalg.matrix_rank(wider := np.vstack([rows, identity[number]])) == len(wider):
                rows, free = wider, [*free, int(number)]
        return free

    def box(self, units: Units) -> Box | None:
        size, free = self.layout.model.size, len(self.free)
        if free == size:
            return None
        xp = units.shift.__array_namespace__()
        limited = np.array(list(self._supports), int)
        norms = xp.linalg.norm(units.matrix[limited], axis=1, keepdims=True)
        limits = np.reshape(list(self._supports.values()), (-1, 2)) - units.shift[limited, None]
        matrix = xp.vstack([self._gaps, units.matrix[limited] / norms, np.eye(size)[self.free]])
        positive, unlimited = (
            np.tile([0, np.inf], (len(self._gaps), 1)),
            np.tile([-np.inf, np.inf], (free, 1)),
        )
        return Box(
            matrix, xp.linalg.inv(matrix), *xp.vstack([positive, limits / norms, unlimited]).T
        )
