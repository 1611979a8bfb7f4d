"""What the synthetic tables share: drawing strata, hiding one arm, and stating the truth.

A latent table has a column `stratum`, and potential outcomes in columns such as `grade(0)` and
`grade(1)`, blank where they are undefined.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat.errors import require_whole


def generators(seed: int, n: int, count: int) -> list[np.random.Generator]:
    require_whole("seed", seed, 0, 2**63 - 1)
    require_whole("n", n, 1, 10**8)
    return np.random.default_rng(seed).spawn(count)


def first_stop(random: np.random.Generator, indices: Sequence[Any], n: int) -> np.ndarray:
    """Sequential probits in the thesis's sign: step k stops with probability Phi(-indices[k])."""
    stops = [index + random.normal(size=n) <= 0 for index in indices]
    return np.argmax([*stops, np.ones(n, bool)], axis=0)


def revealed(table: pd.DataFrame, treated: Any, names: Sequence[str]) -> dict[str, pd.Series]:
    """The potential outcomes of each unit's own arm."""
    return {name: table[f"{name}(1)"].where(treated, table[f"{name}(0)"]) for name in names}


def finished(table: pd.DataFrame, latent: bool, source: str) -> pd.DataFrame:
    hidden = [name for name in table if name == "stratum" or name.endswith(("(0)", "(1)"))]
    table = table[[name for name in table if name not in hidden] + (hidden if latent else [])]
    table.attrs["description"] = f"Synthetic data that resemble {source} of Licari (2019)."
    return table


def truth(
    stratum: pd.Series,
    unions: Mapping[str, Sequence[str]],
    outcomes: Mapping[str, tuple[pd.Series, pd.Series]],
) -> pd.Series:
    """The estimands of these very units, named as a fit with several outcomes names them."""
    rows = {name: (stratum == name).to_numpy() for name in stratum.cat.categories}
    rows |= {name: stratum.isin(members).to_numpy() for name, members in unions.items()}
    values = {f"share[{name}]": own.mean() for name, own in rows.items()}
    for union, members in unions.items():
        if rows[union].any():
            values |= {f"share[{x} | {union}]": rows[x][rows[union]].mean() for x in members}
    for who, own in (rows | {"all": np.ones(len(stratum), bool)}).items():
        for name, arms in outcomes.items():
            control, treated = (arm[own].astype(float).mean(skipna=False) for arm in arms)
            values[f"mean[{name}, {who}, 0]"] = control
            values[f"mean[{name}, {who}, 1]"] = treated
            values[f"effect[{name}, {who}]"] = treated - control
    return pd.Series(values, name="truth").dropna()
