"""A synthetic look-alike of the entry test in chapter 1 of Licari (2019).

Intercepts are calibrated to the thesis's sample sizes and its Tables 1.2, 1.4 and 1.5. It publishes
nothing of the covariates, so their distributions and all slopes are invented.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from jaxstrat.datasets.latent import finished, first_stop, generators, revealed, truth

_CUTOFF, _IN_WINDOW, _IN_ALL = 16, 365, 571
_OUTCOMES = ("enrolled", "active", "credits", "grade")
_STRATA = ("AE00", "AE01", "AE11", "AE10", "NE", "OC0", "OC1")
_LOG_LIMITS, _GRADE_SD = np.log([17.667, 30.333]), 0.1
# By arm and stratum where students are active: the intercepts for credits and for the log grade.
_ACTIVE = (
    {"AE11": (2.174, 3.009), "AE10": (1.851, 2.993)},
    {"AE11": (2.284, 3.021), "AE01": (1.472, 3.041), "OC1": (2.440, 3.014)},
)


def ofa(
    *, seed: int = 0, n: int | None = None, wide: bool = False, latent: bool = False
) -> pd.DataFrame:
    """Synthetic applicants to a university, who must take a remedial course (OFA) or are exempt.

    `exempt` is 1 where the test's `score` is at least 16, and `margin` is (score - 16) / 10.
    `active` and `credits` are blank unless `enrolled`, and `grade` is blank unless `active`. The
    other columns are covariates.

    Args:
        seed: Fixes the table.
        n: The number of rows: by default 365, or 571 if `wide`.
        wide: Whether to go beyond 2.5 points from the cutoff, to 4. There, `school` is not
            balanced. At the default sizes, the rows within 2.5 are those of the narrow table.
        latent: Whether to add `stratum` and the potential outcomes, such as `credits(0)`. The
            strata are never enrolled (NE), always enrolled (AE, with the two values of `active`)
            and enrolled only if exempt (OC, with the one value).
    """
    if n is None:
        n = _IN_ALL if wide else _IN_WINDOW
    near, far = generators(seed, n, 2)
    inside = round(n * _IN_WINDOW / _IN_ALL) if wide else n
    parts = [_applicants(near, inside, np.arange(-10, 11))]
    if n > inside:
        parts.append(_applicants(far, n - inside, np.r_[-16:-10, 11:17]))
    return finished(pd.concat(parts, ignore_index=True), latent, "the entry test in chapter 1")


def ofa_truth(*, seed: int = 0, n: int | None = None) -> pd.Series:
    """The true shares, means and effects among the units of `ofa(seed=seed, n=n)`.

    They are named like a fit's estimands. A large `n` gives the population's.
    """
    table = ofa(seed=seed, n=n, latent=True)
    outcomes = {name: (table[f"{name}(0)"], table[f"{name}(1)"]) for name in _OUTCOMES}
    return truth(table["stratum"], {"AE": _STRATA[:4], "OC": _STRATA[5:]}, outcomes)


def _applicants(random: np.random.Generator, n: int, quarter_points: np.ndarray) -> pd.DataFrame:
    table = _covariates(random, _CUTOFF + random.choice(quarter_points, n) / 4)
    merit = (table["school_grade"].to_numpy() - 76) / 8
    science = (table["school"] == "science").to_numpy() - 0.5
    table["stratum"] = _strata(random, merit, science)
    for arm in (0, 1):
        values = _outcomes(random, arm, table["stratum"], merit, science)
        table = table.assign(**{f"{name}({arm})": x for name, x in values.items()})
    return table.assign(**revealed(table, table["exempt"] == 1, _OUTCOMES))


def _covariates(random: np.random.Generator, score: np.ndarray) -> pd.DataFrame:
    n, exempt = len(score), score >= _CUTOFF
    chances = {"male": 0.75, "recent_leaver": 0.85, "irregular_career": 0.15, "far_away": 0.30}
    p_science = np.where(np.abs(score - _CUTOFF) > 2.5, 0.25 + 0.5 * exempt, 0.5)
    school = np.where(random.random(n) < p_science, 3, random.choice(3, n, p=[0.20, 0.16, 0.64]))
    return pd.DataFrame(
        {"score": score, "margin": (score - _CUTOFF) / 10, "exempt": exempt.astype(int)}
        | {name: random.binomial(1, chance, n) for name, chance in chances.items()}
        | {
            "school": pd.Categorical.from_codes(school, ["other", "humanity", "tech", "science"]),
            "school_grade": np.round(60 + 40 * random.beta(2, 3, n)).astype(int),
        }
    )


def _strata(random: np.random.Generator, merit: np.ndarray, science: np.ndarray) -> pd.Categorical:
    n, both = len(merit), merit + science
    enrolment = first_stop(random, [-0.037 - 0.1 * both, -0.829], n)
    always = first_stop(random, [1.237 + 0.2 * both, 0.521 + 0.1 * merit, -0.498 - 0.1 * merit], n)
    complier = 5 + first_stop(random, [0.841 + 0.2 * both], n)
    return pd.Categorical.from_codes(
        np.choose(enrolment, [always, np.full(n, 4), complier]), _STRATA
    )


def _outcomes(
    random: np.random.Generator,
    arm: int,
    stratum: pd.Series,
    merit: np.ndarray,
    science: np.ndarray,
) -> dict[str, np.ndarray]:
    enrolled = stratum.isin(_STRATA[:4] + arm * _STRATA[5:]).to_numpy()
    active = stratum.isin(_ACTIVE[arm]).to_numpy()
    intercepts = np.array([_ACTIVE[arm].get(name, (0, 3)) for name in _STRATA])[stratum.cat.codes]
    count = random.poisson(np.exp(intercepts[:, 0] + 0.08 * merit + 0.05 * science))
    location = intercepts[:, 1] + 0.008 * count + 0.02 * merit + 0.01 * science
    lowest, highest = ndtr((_LOG_LIMITS[:, None] - location) / _GRADE_SD)
    grade = np.exp(location + _GRADE_SD * ndtri(random.uniform(lowest, highest)))
    return {
        "enrolled": enrolled.astype(int),
        "active": np.where(enrolled, active, np.nan),
        "credits": np.where(enrolled, active * 3 * (count + 2), np.nan),
        "grade": np.where(active, grade, np.nan),
    }
