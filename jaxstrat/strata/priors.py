"""Default priors, and the user's own."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxstrat.errors import ModelError, unknown
from jaxstrat.strata.layout import Layout
from jaxstrat_kernels.strata.model import Prior


def check_distribution(name: str, distribution: Any) -> None:
    from numpyro.distributions import Distribution
    from numpyro.distributions.constraints import is_dependent

    if (
        not isinstance(distribution, Distribution)
        or distribution.shape()
        or distribution.is_discrete
    ):
        raise ModelError(
            f"The prior for {name!r} must be a continuous NumPyro distribution of one number, "
            f"such as Normal(0, 1), not {distribution!r}."
        )
    for argument, constraint in distribution.arg_constraints.items():
        value = vars(distribution).get(argument)
        if value is not None and not is_dependent(constraint) and not np.all(constraint(value)):
            raise ModelError(f"In the prior for {name!r}, {argument} cannot be {value}.")


def matching(key: str, names: Sequence[str]) -> list[str]:
    """In a key that is not itself a name, * stands for any text."""
    pattern = re.escape(key).replace(r"\*", ".*")
    return [key] if key in names else [name for name in names if re.fullmatch(pattern, name)]


def _owners(what: str, keys: Iterable[str], layout: Layout) -> dict[int, str]:
    """The key that governs each parameter: its own name, or else the last pattern to match."""
    names = layout.parameter_names
    owner: dict[int, str] = {}
    for key in sorted(keys, key=lambda key: key in names):
        if not (matched := matching(str(key), names)):
            raise ModelError(f"In `{what}`: {unknown('parameter', key, names)}")
        owner |= dict.fromkeys(map(names.index, matched), key)
    return owner


def fixed_values(layout: Layout, stated: Mapping[str, float]) -> dict[int, float]:
    """By parameter number, in the user's units."""
    values = {number: stated[key] for number, key in _owners("fixed", stated, layout).items()}
    for number, value in values.items():
        if not (0 if number >= layout.model.first_scale else -np.inf) < value < np.inf:
            raise ModelError(f"{layout.parameter_names[number]} cannot be fixed at {value}.")
    if len(values) == layout.model.size:
        raise ModelError("Every parameter is fixed, so there is nothing to estimate.")
    return values


@dataclass(frozen=True)
class Priors:
    layout: Layout
    stated: Mapping[str, Any]
    fixed: Mapping[int, float]

    @cached_property
    def _owner(self) -> dict[int, str]:
        """A fixed value takes the place of any prior."""
        owners = _owners("priors", self.stated, self.layout)
        return {number: key for number, key in owners.items() if number not in self.fixed}

    def prior(self, residual_variance: Any) -> Prior:
        layout, model = self.layout, self.layout.model
        stretch, is_first = layout.membership.stretch, np.arange(model.membership_terms) == 0
        # However many slopes there are, together they add one intercept's variance to an index.
        node_sd = stretch * np.where(is_first, 1, max(model.membership_terms - 1, 1) ** -0.5)
        centres = layout.membership.equal_shares(variance=min(model.membership_terms, 2))
        means, sds = [np.outer(centres, is_first).ravel()], [np.tile(node_sd, model.nodes)]
        for regression in layout.regressions:
            outcome, slopes = regression.outcome, len(regression.regressors) - 1
            is_intercept = regression.coefficient_terms == 0
            for centre in outcome.prior_intercepts(slopes):
                means.append(centre * is_intercept)
                sds.append(np.where(is_intercept, *outcome.prior_sd(max(slopes, 1))))
        custom = tuple(
            (np.array(numbers), jax.tree.map(lambda x: np.asarray(x, float), distribution))
            for key, distribution in self.stated.items()
            if (numbers := [number for number, owner in self._owner.items() if owner == key])
        )
        fields: dict[str, Any] = {
            "mean": np.concatenate(means),
            "sd": np.concatenate(sds),
            "is_default": ~np.isin(np.arange(model.size), [*self._owner, *self.fixed]),
            "custom": custom,
        }
        return Prior(residual_variance=residual_variance, **fields)

    @cached_property
    def supports(self) -> dict[int, tuple[float, float]]:
        """The limits of each parameter whose prior has any; on the log scale for a scale."""
        limits = {}
        for number, key in self._owner.items():
            support = self.stated[key].support
            lower = float(getattr(support, "lower_bound", -np.inf))
            upper = float(getattr(support, "upper_bound", np.inf))
            if not lower < upper:
                raise ModelError(f"In the prior for {key!r}, the lower limit must be the smaller.")
            if number >= self.layout.model.first_scale:
                if upper <= 0:
                    raise ModelError(f"The prior {key!r} gives a scale no positive value.")
                lower, upper = np.log(lower) if lower > 0 else -np.inf, np.log(upper)
            if np.isfinite(lower) or np.isfinite(upper):
                limits[number] = lower, upper
        return limits
