"""Estimates, intervals and statuses, from NumPy arrays for a fit and traced ones for a study."""

from typing import Any, NamedTuple

import numpy as np

from jaxstrat_kernels.inference.chains import Posterior
from jaxstrat_kernels.inference.maximum import Maximum
from jaxstrat_kernels.status import Status

Z = 1.959963984540054  # standard errors on each side of a 95% interval
EVERY = slice(None)
STATUS_TEXTS = np.array([status.name.lower().replace("_", " ") for status in Status])


class Columns(NamedTuple):
    """Each runs over some of the reported quantities."""

    estimate: Any
    se: Any
    lower: Any
    upper: Any
    status: Any
    median: Any = None

    def only(self, wanted: Any) -> "Columns":
        return Columns(*(None if column is None else column[wanted] for column in self))


def columns_of(raw: Maximum | Posterior, wanted: Any = EVERY) -> Columns:
    return _wald(raw).only(wanted) if isinstance(raw, Maximum) else _posterior(raw, wanted)


def _wald(raw: Maximum) -> Columns:
    xp, estimate = raw.covariance.__array_namespace__(), raw.modes.report[raw.chosen]
    se = xp.sqrt(xp.maximum(xp.diagonal(raw.covariance), 0))
    status = xp.full(len(se), raw.modes.status[raw.chosen])
    return Columns(estimate, se, estimate - Z * se, estimate + Z * se, status)


def posterior_mean(raw: Posterior) -> Any:
    draws, kept, count = _pooled(raw)
    return draws.__array_namespace__().where(kept, draws, 0).sum(1) / count


def _pooled(raw: Posterior) -> tuple[Any, Any, Any]:
    """The buffer as (quantity, draw), which of its draws are filled, and their number."""
    record = raw.record
    draws, count = record.draws.reshape(len(record.draws), -1), record.kept * record.draws.shape[2]
    if isinstance(draws, np.ndarray):
        draws = draws[:, :count]
    return draws, np.arange(draws.shape[1]) < count, count


def _sorted(values: Any) -> Any:
    """By way of integers in the same order, which XLA sorts four times as fast."""

    def flip_negatives(bits: Any) -> Any:
        return bits ^ ((bits >> 63) & (2**63 - 1))

    xp = values.__array_namespace__()
    ordered = xp.sort(flip_negatives(values.view(xp.int64)), stable=False)
    return flip_negatives(ordered).view(xp.float64)


def _posterior(raw: Posterior, wanted: Any) -> Columns:
    (draws, kept, count), means = _pooled(raw), posterior_mean(raw)
    xp, draws, mean = draws.__array_namespace__(), draws[wanted], means[wanted]
    variance = xp.where(kept, (draws - mean[:, None]) ** 2, 0).sum(1) / (count - 1)
    ordered = _sorted(xp.where(kept, draws, xp.inf))
    ranks = np.array([0.025, 0.5, 0.975]) * (count - 1)
    below, above = (ordered[:, ranks.astype(int) + step] for step in (0, 1))
    lower, median, upper = (below + ranks % 1 * (above - below)).T
    sound = raw.precise & xp.isfinite(raw.modes.log_density).any() & xp.isfinite(means).all()
    status = xp.full(len(mean), xp.where(sound, Status.OK.value, Status.NOT_CONVERGED.value))
    return Columns(mean, xp.sqrt(variance), lower, upper, status, median)
