"""A synthetic look-alike of the Livorno study in chapter 2 of Licari (2019).

It is calibrated to the thesis's Tables 2.1 and 2.2. The outcomes depend on the stratum only
through the intermediate, and on no covariate.
"""

from collections.abc import Iterator
from itertools import combinations
from types import MappingProxyType

import numpy as np
import pandas as pd

from jaxstrat.datasets.latent import finished, first_stop, generators, revealed, truth

# Cancers of the sexual glands, the thyroid gland and the lung, from the most alarming.
LIVORNO_ORDERS = MappingProxyType(
    {
        1: ("SGC", "TGC", "LC"),
        2: ("SGC", "LC", "TGC"),
        3: ("TGC", "SGC", "LC"),
        4: ("TGC", "LC", "SGC"),
        5: ("LC", "SGC", "TGC"),
        6: ("LC", "TGC", "SGC"),
    }
)
_SIZE = 319
_STRATA = ("AE", "NE", "C_TNH", "C_ER")
# By arm (TNH, then %ER) and by `used_data`.
_CONCERN = np.array([[1.534, 2.000], [1.346, 0.980]])
_RANK = np.array(
    [
        [[1.709, 1.337, 1.642, 1.617, -0.069], [1.095, -0.055, 1.205, 0.321, 0.000]],
        [[2.048, 1.343, 1.831, 1.210, -0.240], [2.917, 1.457, 0.398, 0.719, -0.393]],
    ]
)


def livorno(*, seed: int = 0, n: int = _SIZE, latent: bool = False) -> pd.DataFrame:
    """Synthetic residents, told of the same cancer mortality by one of two risk indices.

    `risk_index` is "%ER", the percentage of excess risk, or "TNH", the time needed to harm.
    `used_data` is 1 for those who say that they answered from the figures, not from what they knew.
    The outcomes are `concerned`, which is blank at random for 2%, and `rank`, a key of
    `LIVORNO_ORDERS`. The other columns are covariates.

    Args:
        seed: Fixes the table.
        n: The number of rows.
        latent: Whether to add `stratum` and the potential outcomes, such as `rank(1)` under %ER.
            The strata use the data always (AE), never (NE), or under one index (C_TNH, C_ER).
    """
    (random,) = generators(seed, n, 1)
    table = _covariates(random, n)
    always = 0.694 + 0.0177 * (table["age"] - 51.091) - 0.352 * (table["numerate"] - 0.790)
    codes = first_stop(random, [always.to_numpy(), -0.985, 0.910], n)
    table["stratum"] = pd.Categorical.from_codes(codes, _STRATA)
    for arm, confident in enumerate(_STRATA[2:]):
        used = table["stratum"].isin(["AE", confident]).to_numpy(int)
        table[f"used_data({arm})"] = used
        table[f"concerned({arm})"] = first_stop(random, [_CONCERN[arm, used]], n)
        table[f"rank({arm})"] = 1 + first_stop(random, list(_RANK[arm, used].T), n)
    seen = revealed(table, table["risk_index"] == "%ER", ["used_data", "concerned", "rank"])
    seen["concerned"] = seen["concerned"].mask(random.random(n) < 7 / _SIZE)
    return finished(table.assign(**seen), latent, "the Livorno study in chapter 2")


def livorno_truth(*, seed: int = 0, n: int = _SIZE) -> pd.Series:
    """The true shares, means and effects (%ER less TNH) among the units of `livorno(seed, n)`.

    They are named like a fit's estimands. A large `n` gives the population's.
    """
    table = livorno(seed=seed, n=n, latent=True)
    outcomes = {x: (table[f"{x}(0)"], table[f"{x}(1)"]) for x in ("used_data", "concerned")}
    for name, score in _scores():
        outcomes[f"rank: {name}"] = table["rank(0)"].map(score), table["rank(1)"].map(score)
    return truth(table["stratum"], {}, outcomes)


def _covariates(random: np.random.Generator, n: int) -> pd.DataFrame:
    smoking = random.choice(3, n, p=np.array([182, 71, 66]) / _SIZE)
    return pd.DataFrame(
        {
            "risk_index": np.where(random.random(n) < 160 / _SIZE, "TNH", "%ER"),
            "age": np.round(18.091 + 66 * random.beta(2.5, 2.5, n), 1),
            "male": random.binomial(1, 158 / _SIZE, n),
            "smoking": pd.Categorical.from_codes(smoking, ["never", "former", "current"]),
            "numerate": random.binomial(1, 252 / _SIZE, n),
        }
    )


def _scores() -> Iterator[tuple[str, pd.Series]]:
    """What each order is worth to each of a ranking's estimands."""
    items, levels = LIVORNO_ORDERS[1], pd.Series(list(LIVORNO_ORDERS), list(LIVORNO_ORDERS))
    place = {x: pd.Series({k: v.index(x) for k, v in LIVORNO_ORDERS.items()}) for x in items}
    yield from ((str(level), levels == level) for level in levels)
    yield from ((f"{a} before {b}", place[a] < place[b]) for a, b in combinations(items, 2))
    for item in items:
        yield f"{item} first", place[item] == 0
        yield f"{item} in top 2", place[item] < 2
        yield f"SUCRA {item}", 1 - place[item] / 2
