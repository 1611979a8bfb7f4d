"""The rows near a cutoff."""

import math
from typing import Any, Literal

import pandas as pd

from jaxstrat.data.table import Table, as_pandas
from jaxstrat.errors import DataError, ModelError, require_choice, require_number


def check_window(cutoff: Any, bandwidth: Any) -> None:
    if not math.isfinite(require_number("cutoff", cutoff)):
        raise ModelError(f"`cutoff` must be finite, not {cutoff}.")
    if not 0 < require_number("bandwidth", bandwidth) < math.inf:
        raise ModelError(f"A bandwidth must be positive and finite, not {bandwidth}.")


def is_inside(score: Any, cutoff: float, bandwidth: float) -> Any:
    """The edges belong to the window, however a decimal such as 16.1 has been rounded."""
    return abs(score - cutoff) <= bandwidth + 1e-13 * (abs(cutoff) + bandwidth)


def window(
    table: Any,
    running: str,
    cutoff: float,
    bandwidth: float,
    *,
    treated: Literal["above", "below"],
    assigned: str = "assigned",
) -> pd.DataFrame:
    """The rows within `bandwidth` of the cutoff, with a 0/1 column called `assigned`.

    `treated` names the side that is assigned to treatment. The cutoff itself counts as above.
    """
    check_window(cutoff, bandwidth)
    require_choice("side", treated, ("above", "below"))
    frame = as_pandas(table)
    if assigned in frame.columns:
        raise DataError(f"The table has a column {assigned!r}. Give another name as `assigned`.")
    score = Table(frame).decimals(running)
    arm, inside = (score >= cutoff) == (treated == "above"), is_inside(score, cutoff, bandwidth)
    if len(set(arm[inside])) < 2:
        raise DataError(
            f"{running!r} lacks values on one side of {cutoff:.12g}, or both, within "
            f"{bandwidth:g}. Check the cutoff, or use a wider bandwidth."
        )
    return frame.assign(**{assigned: arm.astype(int)})[inside]
