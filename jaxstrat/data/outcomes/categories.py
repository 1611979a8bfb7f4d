"""Binary outcomes, categorical ones and rankings."""

import itertools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from jaxstrat.data.checks import WHICH, Refuse
from jaxstrat.data.expression import Expression
from jaxstrat.data.outcomes.outcome import Outcome, Standardised
from jaxstrat.data.table import Table, level_text
from jaxstrat.errors import ModelError, listed, require_choice, require_number
from jaxstrat_kernels.families import bernoulli
from jaxstrat_kernels.families.family import Family
from jaxstrat_kernels.links import Logit, Probit

LINKS: dict[str, Probit | Logit] = {"probit": Probit(), "logit": Logit()}
MAX_LEVELS = 24


class _Events(Outcome):
    """An outcome whose equations are binary."""

    link: Any

    @property
    def family(self) -> Family:
        return bernoulli.Bernoulli(LINKS[self.link])

    def prior_sd(self, slopes: int) -> tuple[float, float]:
        # A standard normal probit is a uniform probability. A logit needs room in its long tails.
        return 1.0 if self.link == "probit" else 2.5, LINKS[self.link].stretch / slopes**0.5

    def index_for(self, mean: Any) -> Any:
        xp = mean.__array_namespace__()
        mean = xp.clip(mean, 0.01, 0.99)
        return xp.log(mean / (1 - mean)) * LINKS[self.link].stretch / Logit.stretch

    def _event(self, happened: Any, at_risk: Any = True) -> Standardised:
        return Standardised(
            1.0 * happened, at_risk, information=0.5 / LINKS[self.link].stretch ** 2
        )


@dataclass(frozen=True)
class Bernoulli(_Events):
    """A binary outcome. `event` names the level that counts as 1, unless the column is 0/1."""

    _: KW_ONLY
    link: Literal["probit", "logit"] = "probit"
    event: Hashable = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("link", self.link, LINKS)
        if self.event is not None and not self.response.is_column:
            raise ModelError("`event` needs a plain column as the response.")

    def read(self, table: Table, defined: np.ndarray) -> dict[str, np.ndarray]:
        if not self.response.is_column:
            return super().read(table, defined)
        column = self.name if self.event is None else (self.name, self.event)
        remedy = f"write Bernoulli({self.formula!r}, event=level), or `event` in a specification"
        return {self.name: table.binary(column, defined, remedy)}

    @property
    def description(self) -> str:
        event = "" if self.event is None else f" (1 means {self.event!r})"
        return f"binary{event} with a {self.link} link"

    def standard_scale(self, response: Any, weight: Any, refuse: Refuse) -> tuple[Any, Any]:
        """Check the response over the rows with weight, and give its centre and scale."""
        refuse(
            (weight > 0) & (response != 0) & (response != 1),
            f"The response {self.name!r} is neither 0 nor 1 in {WHICH}.",
        )
        return 0.0, 1.0

    def standardise(self, response: Any, weight: Any, refuse: Refuse) -> list[Standardised]:
        self.standard_scale(response, weight, refuse)
        return [self._event(response)]


@dataclass(frozen=True)
class Categorical(_Events):
    """An outcome with several `levels`. A probit at each in turn says whether a unit stops there.

    Besides each level's probability, `scores` names further things to average: a list of levels
    for the probability of that set, or {level: number} for a mean score.
    """

    _: KW_ONLY
    levels: Sequence[Hashable] = ()
    scores: Mapping[str, Collection[Hashable]] = field(default_factory=dict)
    link = "probit"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.response.is_column or self.zero_unless is not None:
            raise ModelError("A categorical outcome is a plain column, without `zero_unless`.")
        if not isinstance(self.levels, list | tuple | range):
            raise ModelError(f"`levels` must be a list, not {self.levels!r}.")
        if not 2 <= len(set(self._texts)) == len(self.levels) <= MAX_LEVELS:
            raise ModelError(
                f"List from 2 to {MAX_LEVELS} different `levels` of {self.name!r}, in the order "
                f"of its probits, not {list(self.levels)}."
            )
        object.__setattr__(self, "levels", tuple(self.levels))
        if not isinstance(self.scores, Mapping):
            raise ModelError("`scores` must be a dict from names to levels or their scores.")
        if twice := set(map(str, self.scores)).intersection(self._built_in_scores):
            raise ModelError(f"`scores` cannot use the names {listed(sorted(twice))}.")
        _ = self.measures

    @property
    def _texts(self) -> list[str]:
        return [level_text(level) for level in self.levels]

    @property
    def _built_in_scores(self) -> dict[str, Collection[Hashable]]:
        return {text: [text] for text in self._texts}

    @property
    def equation_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}: {text}" for text in self._texts[:-1])

    @property
    def measures(self) -> dict[str, np.ndarray]:
        scores = {**self._built_in_scores, **self.scores}
        return {f"{self.name}: {name}": self._weights(name, one) for name, one in scores.items()}

    def _weights(self, name: str, scores: Collection[Hashable]) -> np.ndarray:
        if isinstance(scores, str) or not isinstance(scores, Collection):
            raise ModelError(f"The score {name!r} must be a list of levels, or {{level: number}}.")
        numbers = scores if isinstance(scores, Mapping) else dict.fromkeys(scores, 1)
        by_level = dict.fromkeys(self._texts, math.nan if numbers is scores else 0.0)
        for level, number in numbers.items():
            require_choice(f"level of {self.name!r} called", level_text(level), self._texts)
            by_level[level_text(level)] = require_number(f"scores[{name!r}]", number)
        *others, last = values = np.array(list(by_level.values()))
        if not np.isfinite(values).all() or np.ptp(values) == 0:
            raise ModelError(f"The score {name!r} needs a number for every level, not all equal.")
        return np.append(np.subtract(others, last), last)  # the last level has no equation

    def enters_as(self, factor: Expression) -> bool:
        return False

    def read(self, table: Table, defined: np.ndarray) -> dict[str, np.ndarray]:
        return {self.name: table.codes(self.name, self._texts, defined)}

    @property
    def description(self) -> str:
        return f"one of {', '.join(self._texts)}, by sequential probits in that order"

    def prior_intercepts(self, slopes: int) -> list[float]:
        """They make all levels equally likely."""
        spread, levels = math.sqrt(2 + (slopes > 0)), len(self.levels)
        return [spread * NormalDist().inv_cdf(1 / left) for left in range(levels, 1, -1)]

    def standardise(self, response: Any, weight: Any, refuse: Refuse) -> list[Standardised]:
        return [self._event(response == k, response >= k) for k in range(len(self.levels) - 1)]


@dataclass(frozen=True)
class Ranking(Categorical):
    """A categorical outcome whose levels are orders of the same items, as {level: [first, ...]}.

    Its estimands add each item's chance of being first or in the top k, of coming before each
    other item, and its SUCRA (Salanti and others 2011).
    """

    _: KW_ONLY
    orders: Mapping[Hashable, Sequence[str]]

    def __post_init__(self) -> None:
        if not isinstance(self.orders, Mapping) or not all(
            isinstance(order, list | tuple) for order in self.orders.values()
        ):
            raise ModelError('`orders` must give each level\'s items, as {1: ["a", "b"], ...}.')
        items = sorted(set(map(str, itertools.chain(*self.orders.values()))))
        if any(sorted(map(str, order)) != items for order in self.orders.values()):
            raise ModelError(f"Every one of `orders` must hold each of {listed(items)} once.")
        object.__setattr__(self, "levels", self.levels or tuple(self.orders))
        if set(self._texts) != set(map(level_text, self.orders)):
            raise ModelError("`levels` must hold the keys of `orders`.")
        super().__post_init__()

    @property
    def _built_in_scores(self) -> dict[str, Collection[Hashable]]:
        items = next(iter(self.orders.values()))
        place = {x: np.array([order.index(x) for order in self.orders.values()]) for x in items}
        scores = {f"{x} first": place[x] == 0 for x in items}
        scores |= {f"{x} in top {k}": place[x] < k for k in range(2, len(items)) for x in items}
        scores |= {
            f"{x} before {y}": place[x] < place[y] for x, y in itertools.combinations(items, 2)
        }
        scores |= {f"SUCRA {x}": 1 - place[x] / (len(items) - 1) for x in items}
        varying = {name: 1.0 * values for name, values in scores.items() if np.ptp(1.0 * values)}
        by_level = {name: dict(zip(self.orders, x, strict=True)) for name, x in varying.items()}
        return by_level | super()._built_in_scores
