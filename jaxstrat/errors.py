"""jaxstrat's errors, and the phrases that their messages share."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any


class DataError(ValueError):
    """The table cannot be analysed as it stands."""


class ModelError(ValueError):
    """The specification is wrong, whatever the data."""


class ConvergenceWarning(UserWarning):
    """A result is being read from a fit that did not converge."""


def listed(items: Iterable[Any], most: int = 8) -> str:
    """The first few items, quoted."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def unknown(what: str, name: Any, known: Iterable[Any]) -> str:
    """A sentence for a name that does not exist, with the nearest that does."""
    known = list(known)
    folded = {str(option).strip().casefold(): option for option in known}
    nearest = get_close_matches(str(name).casefold(), folded, n=1)
    guess = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    return f"There is no {what} {name!r}.{guess} The choices are {listed(known, 20) or 'none'}."


def require_choice(what: str, name: Any, known: Collection[Any]) -> None:
    if name not in list(known):
        raise ModelError(unknown(what, name, known))


def as_texts(what: str, value: Any) -> tuple[str, ...]:
    """One text, several or none."""
    items = () if value is None else (value,) if isinstance(value, str) else value
    if not isinstance(items, Collection) or not all(isinstance(item, str) for item in items):
        raise ModelError(f"`{what}` must be a list of strings, not {value!r}.")
    return tuple(items)


def require_number(what: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ModelError(f"`{what}` must be a number, not {value!r}.")
    return float(value)


def require_whole(what: str, value: Any, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise ModelError(
            f"{what} must be a whole number from {least:,} to {most:,}, not {value!r}."
        )
    return int(value)
