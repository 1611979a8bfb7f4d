"""What every estimator is, and the `fit` and `fit_many` that all of them share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that JAX will use, so that it can be limited)
from threadpoolctl import ThreadpoolController

from jaxstrat.data.checks import Refuse, raising
from jaxstrat.data.sample import Sample, Schema
from jaxstrat.data.table import Table
from jaxstrat.engine import driver
from jaxstrat.errors import DataError, ModelError, require_whole
from jaxstrat.results.columns import Columns
from jaxstrat.results.fit import Fit
from jaxstrat.results.tables import Names
from jaxstrat_kernels.inference.diagnostics import SUPERCHAINS
from jaxstrat_kernels.random import MAX_LANES

_blas = ThreadpoolController()


def single_blas_thread() -> Any:
    """BLAS's idle threads spin after each small product, on the cores that the chains need."""
    return _blas.wrap(limits=1, user_api="blas")


@dataclass(frozen=True)
class Effort:
    """How hard a sampler tries. Other methods ignore it."""

    ess: int = 1000
    chains: int | None = None
    max_draws: int | None = None

    def __post_init__(self) -> None:
        require_whole("ess", self.ess, 10, 1_000_000)
        chains = (
            SUPERCHAINS
            if self.chains is None
            else require_whole("chains", self.chains, 2, MAX_LANES)
        )
        if chains > SUPERCHAINS and chains % SUPERCHAINS:
            raise ModelError(f"Beyond {SUPERCHAINS}, chains must be a multiple of {SUPERCHAINS}.")
        if self.max_draws is not None:
            require_whole("max_draws", self.max_draws, 1, 10**9)

    def chains_for(self, rows: int) -> int:
        """On a small table further chains are nearly free, as long as each stays long."""
        affordable = min(2**13 // max(rows, 128), self.ess // 128)
        return int(self.chains or max(1, affordable // SUPERCHAINS) * SUPERCHAINS)

    def iterations_for(self, chains: int, tempered: bool = False) -> int:
        """Each chain's budget after warm-up. Tempering pays for every rung, so it gets more."""
        default = max(100 * self.ess, 100_000, 1000 * chains) * (4 if tempered else 1)
        return -(-int(self.max_draws or default) // chains)


class Plan(Protocol):
    """An estimator lowered for one schema."""

    @property
    def program(self) -> driver.Program:
        """The stages to run."""

    @property
    def names(self) -> Names:
        """What its results are called."""

    def arrays(self, columns: Mapping[str, Any], weight: Any, refuse: Refuse) -> Any:
        """Check the columns and build the stages' data, from NumPy or traced arrays alike."""

    def columns(self, raw: Any, data: Any, wanted: Any) -> Columns:
        """The `wanted` reported quantities, from NumPy or traced arrays alike."""

    def result(self, raw: Any, data: Any, sample: Sample) -> Fit:
        """Name and describe what the last stage returned."""


class Estimator(ABC):
    """A frozen set of settings that can be fitted to any number of tables."""

    @abstractmethod
    def read(self, table: Table) -> Sample:
        """Take the columns that the settings name."""

    @abstractmethod
    def lower(self, schema: Schema, effort: Effort) -> Plan:
        """Fix everything that does not depend on the values in the table."""

    @property
    def arguments(self) -> Sequence[str]:
        """The names by which a user's code inside it asks for columns or a study's factors."""
        return ()

    def given(self, constants: Mapping[str, Any]) -> "Estimator":
        """With these `arguments` fixed. One that is None comes as a constant column."""
        return self

    def witness(self, prepared: Iterable[Any]) -> dict[str, list[float]]:
        """For each of some plans' arrays, numbers that would show a change in a user's code."""
        return {}

    def fit(
        self,
        table: Any,
        *,
        seed: int = 0,
        counts: str | None = None,
        ess: int = Effort.ess,
        chains: int | None = None,
        max_draws: int | None = None,
        progress: bool = True,
    ) -> Fit:
        """Fit one table.

        `counts` names a column of frequencies. A sampler runs `chains` chains until everything
        it reports has an effective sample size of `ess` and an R-hat of at most 1.01, or until
        it has made `max_draws` draws in all (by default 100 times `ess`, at least 100,000, and four
        times that with tempering).
        """
        return self._fit([table], seed, counts, Effort(ess, chains, max_draws), progress)[0]

    def fit_many(
        self,
        tables: Iterable[Any],
        *,
        seed: int = 0,
        counts: str | None = None,
        ess: int = Effort.ess,
        chains: int | None = None,
        max_draws: int | None = None,
        progress: bool = True,
    ) -> list[Fit]:
        """Fit several tables in one batch. Each uses the random numbers that `fit` would."""
        if hasattr(tables, "columns") or isinstance(tables, Mapping):
            raise DataError("fit_many takes a list of tables. For one table, use fit.")
        return self._fit(list(tables), seed, counts, Effort(ess, chains, max_draws), progress)

    @single_blas_thread()
    def _fit(
        self, tables: list[Any], seed: int, counts: str | None, effort: Effort, progress: bool
    ) -> list[Fit]:
        seed = require_whole("seed", seed, 0, 2**128)
        key = np.random.SeedSequence(seed).generate_state(2)
        plans: dict[Schema, Plan] = {}
        members = []
        for number, table in enumerate(tables):
            try:
                sample = self.read(Table(table, counts))
                if sample.schema not in plans:
                    plans[sample.schema] = self.lower(sample.schema, effort)
                plan = plans[sample.schema]
                members.append((plan, checked_arrays(plan, sample), sample))
            except DataError as error:
                if len(tables) == 1:
                    raise
                raise DataError(f"In tables[{number}]: {error}") from None
        raws = driver.run(
            [driver.Job(plan.program, key, data) for plan, data, _ in members], progress
        )
        with np.errstate(all="ignore"):  # a status names whatever is not finite
            return [
                replace(plan.result(raw, data, sample), seed=seed)
                for raw, (plan, data, sample) in zip(raws, members, strict=True)
            ]


def checked_arrays(plan: Plan, sample: Sample) -> Any:
    # The checks name every NaN and infinity that matters; NumPy's warnings would name none.
    with np.errstate(all="ignore"):
        return plan.arrays(sample.columns, sample.weight, raising(sample))
