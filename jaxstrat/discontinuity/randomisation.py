"""The randomisation test of Cattaneo, Frandsen and Titiunik (2015), window by window."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxstrat.data.checks import Refuse
from jaxstrat.data.padding import Blocking
from jaxstrat.data.sample import Sample, Schema
from jaxstrat.data.table import Table
from jaxstrat.discontinuity.windows import Windows
from jaxstrat.engine.driver import Program
from jaxstrat.engine.estimator import Effort
from jaxstrat.errors import require_whole
from jaxstrat.results.columns import EVERY, Columns, Z
from jaxstrat.results.fit import Fit
from jaxstrat.results.tables import Names, frames
from jaxstrat_kernels.discontinuity.permutation import Data, Permutations
from jaxstrat_kernels.status import Status


@dataclass(frozen=True)
class RandomisationTest(Windows):
    """Tests of no difference in means across a cutoff, with the number on each side held fixed.

    Args:
        running: The column whose value, beside `cutoff`, decides assignment.
        covariates: The columns to test, which may be outcomes too.
        bandwidths: Each gives the window of that distance on both sides of the cutoff.
        threshold: The p-value that a suggested window must reach throughout.
        permutations: How many other assignments are drawn.
    """

    threshold: float = 0.15
    _: KW_ONLY
    permutations: int = 9999

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("permutations", self.permutations, 19, 1_000_000)

    def read(self, table: Table) -> Sample:
        return super().read(table).expanded()

    def lower(self, schema: Schema, effort: Effort) -> "_Plan":
        return _Plan(self, schema)


class _Plan:
    def __init__(self, settings: RandomisationTest, schema: Schema) -> None:
        self.settings, levels = settings, dict(schema.levels)
        self.terms: dict[str, tuple[str, int | None]] = {}
        for name in settings.covariates:
            own = list(enumerate(levels.get(name, ())))
            tested = own[1:] if len(own) == 2 else own  # two levels make one test
            self.terms |= {f"{name}[{level}]": (name, k) for k, level in tested}
            if not own:
                self.terms[name] = name, None
        names = [
            x for base in ("difference", "p_value") for x in settings.named(base, [*self.terms])
        ]
        self.names = Names(names, names, [])
        self.program = Program(
            (Permutations(settings.permutations),), settings.permutations, len(names)
        )

    def arrays(self, columns: Mapping[str, Any], weight: Any, refuse: Refuse) -> Data:
        xp, sides = weight.__array_namespace__(), self.settings.sides(columns, weight, refuse)
        values = xp.stack(
            [
                columns[name] if k is None else 1.0 * (columns[name] == k)
                for name, k in self.terms.values()
            ]
        )
        near = sides[0].sum(0)
        values = values - (values @ near / near.sum())[:, None]  # so that no origin costs precision
        blocking = Blocking.of(len(weight))
        padding = (0, blocking.blocks * blocking.size - len(weight))
        inside, values = (xp.pad(x, ((0, 0), padding)).T for x in (sides.sum(1) > 0, values))
        return Data(inside, xp.pad(sides[-1, 1], padding), values)

    def columns(self, raw: Any, data: Data, wanted: Any) -> Columns:
        """Neyman's standard error for a difference, and the Monte Carlo error of a p-value."""
        xp, count = raw.__array_namespace__(), self.settings.permutations
        means, variances = [], []
        for side in (data.above, 1 - data.above):
            weight = data.inside * side[:, None]
            size = weight.sum(0)
            means.append(data.values.T @ weight / size)
            squares = xp.maximum(data.values.T**2 @ weight - size * means[-1] ** 2, 0)
            variances.append(xp.where(size > 1, squares / (size * (size - 1)), xp.nan))
        p_value = (raw + 1) / (count + 1)
        estimate = xp.concatenate([means[0] - means[1], p_value]).ravel()
        se = xp.sqrt(
            xp.concatenate([variances[0] + variances[1], p_value * (1 - p_value) / count])
        ).ravel()
        least = np.repeat([-np.inf, 0], raw.size)
        lower, upper = (
            xp.maximum(estimate - Z * se, least),
            xp.minimum(estimate + Z * se, 1 - least),
        )
        return Columns(estimate, se, lower, upper, xp.full(len(se), Status.OK.value)).only(wanted)

    def result(self, raw: Any, data: Data, sample: Sample) -> Fit:
        settings, columns = self.settings, self.columns(raw, data, EVERY)
        return Fit(
            title=f"Randomisation p-values across {settings.border}",
            method="permutation",
            assumptions=(
                settings.description,
                f"Under the null, every way to split a window's units into sides of these sizes "
                f"is equally likely; {settings.permutations:,} were drawn. Tests are two-sided.",
            ),
            loglik=np.nan,
            failure=None,
            warnings=(),
            _modes=partial(pd.DataFrame, columns=["loglik", "status"]),
            **frames(columns, self.names),
            **settings.judged(list(self.terms), columns.estimate[raw.size :], sample),
        )
