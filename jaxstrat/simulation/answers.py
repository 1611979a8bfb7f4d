"""One estimator's results for the replications of a chunk."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat.errors import ModelError
from jaxstrat.results.columns import Z

PARTS = ("estimate", "se", "lower", "upper")
OK, ERROR, NOT_RETURNED = "ok", "error: ", "not returned"
# An estimate on a boundary stands. Leaving it out would drop just the hard samples.
USABLE = (OK, "boundary", "rho out of range", "higher at the boundary")


class Answers:
    def __init__(self, count: int, estimands: Sequence[str], statuses: Sequence[str] = ()) -> None:
        self.estimands = list(estimands)
        self.values = np.full((count, len(estimands), len(PARTS)), np.nan)
        self.codes = np.zeros((count, len(estimands)), np.int32)
        self.statuses = list(statuses or [OK])

    def code(self, status: str) -> int:
        if status not in self.statuses:
            self.statuses.append(status)
        return self.statuses.index(status)

    def fail(self, numbers: Any, status: str) -> None:
        self.values[numbers], self.codes[numbers] = np.nan, self.code(status)


def interpret(returned: Any, xp: Any) -> dict[str, list[Any]]:
    """The four parts of each estimand, from what a user's function returned."""
    if isinstance(returned, pd.DataFrame) and "estimate" in returned:
        given = PARTS[: 4 if "lower" in returned else 2 if "se" in returned else 1]
        returned = dict(
            zip(returned.index, returned.reindex(columns=given).values.tolist(), strict=True)
        )
    if not isinstance(returned, Mapping) or not returned:
        raise ModelError(
            'The function must return a dict such as {"effect": (estimate, se)}, not '
            f"{type(returned).__name__}."
        )
    return {str(name): _parts(name, result, xp) for name, result in returned.items()}


def _parts(name: str, result: Any, xp: Any) -> list[Any]:
    parts = list(result) if isinstance(result, tuple | list) else [result]
    if len(parts) not in (1, 2, 4) or any(np.ndim(part) for part in parts):
        raise ModelError(
            f"The result for {name!r} must be an estimate, (estimate, se) or (estimate, se, lower, "
            "upper), each of them one number."
        )
    parts = [xp.asarray(np.nan if part is None else part, float) for part in (*parts, None)]
    estimate, se = parts[:2]
    return [
        estimate,
        se,
        *(parts[2:4] if len(parts) > 4 else [estimate - Z * se, estimate + Z * se]),
    ]
