"""From what the kernels return to the tables and verdicts of a `Fit`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxstrat.results.columns import STATUS_TEXTS, Columns
from jaxstrat_kernels.inference.chains import Posterior
from jaxstrat_kernels.inference.maximum import Maximum, Optima
from jaxstrat_kernels.inference.modes import Modes
from jaxstrat_kernels.inference.record import R_HAT_LIMIT
from jaxstrat_kernels.status import Status

_RIVAL_WEIGHT = 0.01
_RIVAL_LOGLIK = 3.0

ADVICE = {
    Status.NOT_CONVERGED: "The search did not settle on a maximum.",
    Status.BOUNDARY: (
        "The likelihood is highest on a boundary: a covariate separates a binary response, a "
        "share or a probability is 0 or 1, or an assumed ordering binds."
    ),
    Status.NOT_IDENTIFIED: (
        "The likelihood is flat in some direction, so the data do not identify this model, and "
        "the estimates are one of many that fit equally well."
    ),
    Status.COLLAPSED_SCALE: "A scale collapses onto a few outcomes.",
    Status.NOT_FINITE: "The density is not finite at any start.",
}


class Names(NamedTuple):
    """What to call a target's reported quantities."""

    reported: Sequence[str]
    estimands: Sequence[str]
    parameters: Sequence[str]


def tabulate(raw: Maximum | Posterior, columns: Columns, names: Names, ess: int) -> dict[str, Any]:
    """The fields of a `Fit` that do not depend on the estimator."""
    if isinstance(raw, Maximum):
        return from_maximum(raw, columns, names) | _verdict(raw)
    return _from_posterior(raw, columns, names, ess)


def frames(columns: Columns, names: Names, **more: Any) -> dict[str, Any]:
    """The summary and the parameters, from columns that run over all the reported quantities."""
    named = {name: getattr(columns, name) for name in ("estimate", "se", "lower", "upper")}
    named |= more | {"status": STATUS_TEXTS[columns.status]}
    return {
        "_summary": partial(_frame, named, names.reported, names.estimands, "estimand"),
        "_parameters": partial(_frame, named, names.reported, names.parameters, "parameter"),
    }


def _frame(
    columns: dict[str, Any], reported: Sequence[str], chosen: Sequence[str], title: str
) -> pd.DataFrame:
    row = {name: number for number, name in enumerate(reported)}
    rows = [row[name] for name in chosen]
    values = {name: column[rows] for name, column in columns.items()}
    return pd.DataFrame(values, pd.Index(chosen, name=title))


def _modes_table(
    modes: Modes | Optima, names: Names, order: np.ndarray, **columns: Any
) -> pd.DataFrame:
    reported = dict(zip(names.reported, modes.report.T, strict=False))
    status = STATUS_TEXTS[modes.status]
    table = {"loglik": modes.loglik, **columns, "status": status}
    table |= {name: reported[name] for name in names.estimands if name in reported}
    found = order[np.isfinite(modes.log_density[order])]
    index = pd.RangeIndex(len(found), name="mode")
    return pd.DataFrame({name: values[found] for name, values in table.items()}, index)


def from_maximum(raw: Maximum, columns: Columns, names: Names) -> dict[str, Any]:
    """The fields besides the verdict."""
    modes, chosen = raw.modes, int(raw.chosen)
    slots, labels = np.arange(len(modes.status)), list(names.reported[: len(columns.se)])
    return frames(columns, names) | {
        "loglik": float(modes.loglik[chosen]),
        "_modes": partial(_modes_table, modes, names, slots, reported=slots == chosen),
        "_covariance": partial(pd.DataFrame, raw.covariance, labels, labels, copy=True),
    }


def _verdict(raw: Maximum) -> dict[str, Any]:
    modes, chosen = raw.modes, int(raw.chosen)
    status = Status(int(modes.status[chosen]))
    lead = modes.loglik[chosen] - np.delete(modes.loglik, chosen)
    other_status = np.delete(modes.status, chosen)
    warnings, failure = [], None
    if status != Status.OK:
        failure = (
            f"{ADVICE[status]} There are no standard errors. Simplify the model or use a sampler."
        )
    elif np.any((other_status == Status.OK) & (lead < _RIVAL_LOGLIK)):
        warnings.append(
            f"Another maximum is within {_RIVAL_LOGLIK:g} of this one in log likelihood, and the "
            "standard errors ignore it. See `modes`; a sampler weighs them all."
        )
    if status == Status.OK and np.any((other_status != Status.COLLAPSED_SCALE) & (lead < -1e-3)):
        warnings.append(
            "This is the highest regular maximum, but the likelihood is higher at an irregular "
            "point. See `modes`."
        )
    return {"failure": failure, "warnings": tuple(warnings)}


def _from_posterior(raw: Posterior, columns: Columns, names: Names, ess: int) -> dict[str, Any]:
    record = raw.record
    draws = np.ascontiguousarray(record.draws[:, : record.kept].swapaxes(1, 2))
    diagnostics = {"r_hat": record.r_hat.astype(float), "ess": record.ess.astype(float)}
    warnings = []
    if (rivals := np.sum(raw.weights > _RIVAL_WEIGHT)) > 1:
        warnings.append(
            f"The posterior has {rivals} modes that matter, so a mean and an interval may describe "
            "it poorly. See `modes` and `plot()`."
        )
    if record.divergences > 2 and (rate := record.divergences / record.visits.sum()) > 0.0005:
        warnings.append(
            f"{rate:.2%} of the trajectories diverged, so the chains may miss a narrow part of "
            "the posterior. Compare another method, or use firmer priors."
        )
    if raw.given_up and raw.rungs > 1:
        warnings.append(
            f"Plain chains mixed too slowly, so these draws come from tempering over {raw.rungs} "
            "rungs. Such a posterior may have parts that no chain found: compare a few seeds."
        )
    order = np.argsort(-raw.weights, kind="stable")
    modes = partial(_modes_table, raw.modes, names, order, weight=raw.weights)
    return frames(columns, names, median=columns.median, **diagnostics) | {
        "loglik": float(raw.modes.loglik[np.argmax(raw.weights)]),
        "failure": _sampler_failure(raw, names, ess, columns.estimate),
        "warnings": tuple(warnings),
        "_modes": modes,
        "_draws": dict(zip(names.reported, draws, strict=True)),
    }


def _sampler_failure(raw: Posterior, names: Names, ess: int, means: np.ndarray) -> str | None:
    record = raw.record
    if not np.isfinite(raw.modes.log_density).any():
        return f"{ADVICE[Status.NOT_FINITE]} Check that the data lie within the model's support."
    if not (finite := np.isfinite(means)).all():
        return f"Some draws of {names.reported[int(np.argmin(finite))]} are not finite."
    if raw.precise:
        return None
    worst, least = int(np.nanargmax(record.r_hat)), int(np.nanargmin(record.ess))
    return (
        f"The budget of {record.spent * record.draws.shape[2]:,} draws ended with an R-hat of "
        f"{record.r_hat[worst]:.3f} for {names.reported[worst]} (at most {R_HAT_LIMIT} is needed) "
        f"and an ESS of {record.ess[least]:,.0f} for {names.reported[least]} ({ess:,} was asked "
        "for). Raise `max_draws`, or add assumptions or priors that identify the model better."
    )
