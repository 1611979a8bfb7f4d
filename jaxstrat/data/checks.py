"""Checks on data, written once for NumPy arrays (which raise) and traced ones (which record)."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from jaxstrat.data.sample import Sample
from jaxstrat.errors import DataError, listed

WHICH = "<which>"  # stands in a message for the rows or names at fault


class Refuse(Protocol):
    def __call__(self, bad: Any, message: str, names: Sequence[str] | None = None) -> None:
        """Object if any of `bad` holds. It runs over `names` if they are given, else over rows."""


def raising(sample: Sample) -> Refuse:
    """Turn the first failed check into a `DataError`."""

    def refuse(bad: Any, message: str, names: Sequence[str] | None = None) -> None:
        if not np.count_nonzero(bad):
            return
        if names is not None:
            message = message.replace(WHICH, listed(names[i] for i in np.flatnonzero(bad).tolist()))
        elif np.ndim(bad):
            message = message.replace(WHICH, sample.describe_rows(bad))
        raise DataError(message)

    return refuse


def require_finite(values: Any, name: str, refuse: Refuse) -> None:
    xp = values.__array_namespace__()
    refuse(
        ~xp.isfinite(values),
        f"The term {name!r} is infinite or not a number in {WHICH}. Correct those values, or use "
        "a transform that is defined for them.",
    )
