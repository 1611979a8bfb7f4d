"""The result of `simulate`: a view of a folder."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import pyarrow as pa

from jaxstrat.engine.compiler import kernel_settings
from jaxstrat.errors import ModelError, as_texts, listed, require_choice, require_whole
from jaxstrat.simulation import changes, records
from jaxstrat.simulation.chunk import Setup
from jaxstrat.simulation.generation import Design, Generator, Members, Segment
from jaxstrat.simulation.grid import Cell, Grid, shape_of
from jaxstrat.simulation.manifest import Manifest, Planned
from jaxstrat.simulation.performance import measure
from jaxstrat.simulation.rows import UNNAMED
from jaxstrat.simulation.store import Store

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_AT_ONCE = 2_000_000
_SHOWN = ["attempted", "usable", "truth", "mean", "bias", "bias_mcse", "empirical_se", "coverage"]
Names = str | Sequence[str] | None
Where = Mapping[str, Any] | None


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The cells, estimators and replications that were asked for, as far as they are stored.

    `where` picks cells as {factor: values}; `estimators` and `estimands` pick by name.
    """

    folder: Path
    grid: Grid
    _planned: Planned
    seed: int
    common: tuple[str, ...]
    cut_short: bool = False  # whether the time limit ended the run that returned this
    _design: Callable[..., Any] | None = None
    _scratch: Any = None  # a temporary folder, which lives as long as this does
    _generators: dict[Any, Generator] = field(default_factory=dict)

    @classmethod
    def open(cls, folder: Path) -> Self:
        found = Manifest.read(folder)
        return cls(folder, found.grid, found.planned, found.seed, tuple(found.common))

    @cached_property
    def _store(self) -> Store:
        return Store(self.folder, self.seed)

    @property
    def complete(self) -> bool:
        counts = self.counts()
        return bool((counts["attempted"] == counts["planned"]).all())

    def counts(self, *, where: Where = None, estimators: Names = None) -> pd.DataFrame:
        """For each cell and estimator, the replications `planned` and `attempted`."""
        names = self._estimators(estimators)
        rows = [
            (*cell, name, segment.stop, self._store.count(name, segment))
            for cell in self.grid.select(where)
            for name, segment in self._wanted(cell, names)
        ]
        return pd.DataFrame(rows, columns=[*self.grid.factors, "estimator", "planned", "attempted"])

    def failures(self) -> pd.DataFrame:
        """For each cell, estimator and cause, the `count` of replications that it spoilt."""
        keys = [*self.grid.factors, "estimator", "status"]
        spoilt = (
            rows.loc[~rows["usable"], [*keys, "replication"]].drop_duplicates()
            for rows in self._frames(self.grid.cells, list(self._planned))
        )
        counts = [rows.groupby(keys, sort=False, observed=True).size() for rows in spoilt]
        return pd.concat(counts).reset_index(name="count").astype({"estimator": str, "status": str})

    def estimates(
        self, *, where: Where = None, estimators: Names = None, estimands: Names = None
    ) -> pd.DataFrame:
        """A row for each cell, estimator, replication and estimand, in that order."""
        rows = self._read(self.grid.select(where), self._estimators(estimators))
        return _only(rows, estimands)

    def performance(
        self,
        *,
        where: Where = None,
        estimators: Names = None,
        estimands: Names = None,
        reference: str | tuple[str, str] | None = None,
        null: float = 0.0,
    ) -> pd.DataFrame:
        """The measures of Morris, White and Crowther (2019), with their Monte Carlo errors.

        Power is against `null`. Precision is relative to `reference`: an estimator, or an
        estimator and one of its estimands.
        """
        names, factors = self._estimators(estimators), list(self.grid.factors)
        base = as_texts("reference", reference)
        read = self._estimators([*names, *base[:1]])
        table = pd.concat(
            measure(rows, factors, reference=reference, null=null)
            for rows in self._frames(self.grid.select(where), read)
        )
        _only(table[table["estimator"].isin(base[:1])], base[1:] or None)
        # Cells that nothing has reached keep a row, so that a lost shard shows.
        counts, keys = self.counts(where=where, estimators=names), [*factors, "estimator"]
        table = counts.merge(
            table.drop(columns="attempted").astype(counts.dtypes[keys]), "left", keys
        )
        tallies = ["usable", "intervals"]
        table[tallies] = table[tallies].fillna(0).astype(int)
        table.insert(len(factors) + 1, "estimand", table.pop("estimand"))
        return _only(table, estimands)

    def plot(self, kind: str = "lollipop", measure: str = "bias", **choices: Any) -> "Figure":
        """A "lollipop" or "nested-loop" plot of a measure, or a "zip" plot or "histogram".

        It shows the estimands that have a truth, unless `estimands` names others. The other
        arguments are those of `performance`, or for the last two kinds those of `estimates`.
        """
        from jaxstrat.simulation import plots

        of_table = {"lollipop": plots.lollipop, "nested-loop": plots.nested_loop}
        of_rows = {"zip": plots.zip_plot, "histogram": plots.histogram}
        require_choice("plot called", kind, [*of_table, *of_rows])
        frame = (self.performance if kind in of_table else self.estimates)(**choices)
        frame = frame if choices.get("estimands") else _with_truth(frame)
        if kind in of_table:
            return of_table[kind](frame, list(self.grid.factors), measure)
        return of_rows[kind](frame, list(self.grid.factors))

    def data(
        self, replication: int, where: Where = None, design: Callable[..., Any] | None = None
    ) -> Any:
        """Draw one replication's table, or tables, again. A loaded study needs its `design`."""
        if (design := design or self._design) is None:
            raise ModelError("A folder holds no code. Pass the design, as data(..., design=...).")
        if len(cells := self.grid.select(where)) != 1:
            raise ModelError(
                f"`where` must pick one cell by {listed(self.grid.factors)}, not {len(cells):,}."
            )
        number = require_whole("replication", replication, 0, 2**32 - 2)
        generator = self._generator(design, cells[0])
        with kernel_settings():
            (drawn,) = generator.on_host(Members.of([Segment(cells[0], number, number + 1)]))
        frames = {name: generator.frame(name, columns) for name, columns in drawn.tables.items()}
        return frames.get(UNNAMED, frames)

    def _generator(self, design: Callable[..., Any], cell: Cell) -> Generator:
        key = design, shape_of(self.grid.factors, cell)
        if key not in self._generators:
            setup = Setup(Design(design, self.grid.factors, self.seed, self.common), {}, {})
            changes.require_same_design(setup, Manifest.read(self.folder).witnesses, cell)
            self._generators[key] = setup.workshop(cell).generator
        return self._generators[key]

    def _estimators(self, names: Names) -> list[str]:
        chosen = as_texts("estimators", names)
        for name in chosen:
            require_choice("estimator called", name, self._planned)
        return [name for name in self._planned if name in chosen or not chosen]

    def _wanted(self, cell: Cell, estimators: list[str]) -> list[tuple[str, Segment]]:
        counts = ((name, self._planned[name].get(cell)) for name in estimators)
        return [(name, Segment(cell, 0, count)) for name, count in counts if count]

    def _frames(self, cells: list[Cell], estimators: list[str]) -> Iterator[pd.DataFrame]:
        """A few cells at a time, so that memory does not grow with the grid."""
        group, rows = list[Cell](), 0
        for cell in cells:
            size = sum(self._store.rows(*one) for one in self._wanted(cell, estimators))
            if group and rows + size > _ROWS_AT_ONCE:
                yield self._read(group, estimators)
                group, rows = [], 0
            group.append(cell)
            rows += size
        yield self._read(group, estimators)

    def _read(self, cells: list[Cell], estimators: list[str]) -> pd.DataFrame:
        tables = self._store.read([one for cell in cells for one in self._wanted(cell, estimators)])
        empty = records.schema(self.grid.factors).empty_table()
        return pa.concat_tables(tables or [empty]).to_pandas()

    def __repr__(self) -> str:
        counts, table = self.counts(), _with_truth(self.performance())
        done, planned = counts["attempted"].sum(), counts["planned"].sum()
        lines = [f"UNFINISHED: {done:,} of {planned:,} fits are stored."] * bool(done < planned)
        lines.append(
            f"Monte Carlo study of {len(self.grid.cells):,} cell{'s' * (len(self.grid.cells) > 1)}"
            f" with {counts['planned'].max():,} replications, seed {self.seed}\n"
        )
        names = [*self.grid.factors, "estimator", "estimand"]
        shown = table[[*names, *_SHOWN]].astype(dict.fromkeys(self.grid.factors, str))
        text = shown.to_string(index=False, float_format="{:.4g}".format, na_rep="-", max_rows=200)
        lines.append(text)
        if (table["usable"] < table["attempted"]).any():
            causes = self.failures().groupby(["estimator", "status"], sort=False)["count"].sum()
            lines.append("\nCommonest failures:")
            lines += [f"{n:>9,}  {name}: {why}" for (name, why), n in causes.nlargest(8).items()]
        return "\n".join(lines)


def _with_truth(frame: pd.DataFrame) -> pd.DataFrame:
    """The estimands that have a truth somewhere, and all those of an estimator that has none."""
    known = frame["truth"].notna()
    estimand, estimator = (
        known.groupby([frame[key] for key in keys], observed=True, dropna=False).transform("any")
        for keys in (["estimator", "estimand"], ["estimator"])
    )
    return frame[estimand | ~estimator | frame["estimand"].isna()]


def _only(frame: pd.DataFrame, estimands: Names) -> pd.DataFrame:
    if not (chosen := as_texts("estimands", estimands)) or frame.empty:
        return frame
    for name in chosen:
        require_choice("estimand called", name, frame["estimand"].dropna().unique().tolist())
    kept = frame["estimand"].isin(chosen) | frame["estimand"].isna()
    return frame[kept].reset_index(drop=True)
