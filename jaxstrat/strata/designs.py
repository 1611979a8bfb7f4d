"""The strata of the two usual designs."""

from jaxstrat.data.table import Binary, Missing
from jaxstrat.errors import require_choice
from jaxstrat.strata.algebra import Intermediate, Monotone, Strata


def noncompliance(
    assigned: Binary,
    received: Binary,
    *,
    one_sided: bool = False,
    monotone: bool | None = True,
    missing: Missing = None,
) -> Strata:
    """Never-takers, compliers and always-takers; without `monotone`, defiers as well.

    With `one_sided`, nobody assigned to control can receive the treatment.
    """
    require_choice("setting of `monotone` called", monotone, (True, "increasing", False, None))
    require_choice("setting of `one_sided` called", one_sided, (True, False))
    return Strata(
        assigned,
        [Intermediate(received, "increasing" if monotone else None, missing=missing)],
        dropped=("1?",) if one_sided else (),
        renamed=(("00", "never"), ("01", "complier"), ("10", "defier"), ("11", "always")),
    )


def truncation(
    assigned: Binary, observed: Binary, *, monotone: Monotone = None, missing: Missing = None
) -> Strata:
    """Strata by survival or response, where the outcome exists only if `observed` is 1.

    "increasing" rules out the harmed, and "decreasing" the protected.
    """
    survival = Intermediate(observed, monotone, missing=missing)
    names = (("00", "never"), ("01", "protected"), ("10", "harmed"), ("11", "always"))
    return Strata(assigned, [survival], outcome_defined_if=survival.name, renamed=names)
