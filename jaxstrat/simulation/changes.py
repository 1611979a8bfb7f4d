"""Refuse to add to a folder what another seed, design or estimator would make.

Code is judged by what it does. For the design, a manifest keeps *witnesses*: checksums of a few
replications' data in every cell. A function must give again the rows that are stored.
"""

import json
import math
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstrat.engine.compiler import kernel_settings
from jaxstrat.errors import ModelError, listed
from jaxstrat.simulation.answers import PARTS
from jaxstrat.simulation.built_in import BuiltIn
from jaxstrat.simulation.chunk import Chunk, Setup
from jaxstrat.simulation.generation import Members, Segment
from jaxstrat.simulation.grid import Cell, describe, shape_of
from jaxstrat.simulation.manifest import Manifest
from jaxstrat.simulation.schedule import Workers
from jaxstrat.simulation.store import Store

_IN_A_CELL, _IN_A_SHAPE = 3, 16  # replications compared, at least
_PATIENCE = 10.0  # seconds spent on a Python function whose own code is unchanged
_WEIGHTS = np.cos(np.arange(4096) ** 2)  # of a column's first values, in its checksum
# Shares of a number's usual size. They pass another processor's rounding.
_DATA_TOLERANCE, _ANSWER_TOLERANCE = 2e-5, 1e-4
Numbers = dict[str, Any]  # by what they describe: a value for each replication, or None


def _refusal(change: str, remedy: str = "Undo that, or use another folder.") -> ModelError:
    return ModelError(f"This folder holds a study with {change}. {remedy}")


def _other_estimator(name: str, change: str) -> ModelError:
    remedy = "Undo that, give the new estimator another name, or use another folder."
    return _refusal(f"another estimator called {name!r}: {change}", remedy)


def require_same_streams(manifest: Manifest, seed: int, factors: Any, common: Any) -> None:
    if manifest.seed != seed:
        raise _refusal(f"the seed {manifest.seed}, not {seed}")
    if manifest.factors.keys() != factors.keys():
        was, now = (listed(names) or "none" for names in (manifest.factors, factors))
        raise _refusal(f"other factors in its grid: {was}, not {now}")
    for name, kind in manifest.factors.items():
        if factors[name] != kind:
            raise _refusal(f"{kind} values for the factor {name!r}, not {factors[name]}")
    if set(manifest.common) != set(common):
        raise _refusal(f"`common` set to {manifest.common}, not {list(common)}")


def design_witnesses(setup: Setup, cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """One for each shape."""
    witnesses = []
    for own in _by_shape(setup, [Segment(cell, 0, 0) for cell in cells]):
        segments = [one._replace(stop=max(_IN_A_CELL, _IN_A_SHAPE // len(own))) for one in own]
        witnesses.append({"segments": segments, "numbers": _checksums(setup, segments)})
    return witnesses


def require_same_design(
    setup: Setup, witnesses: Sequence[Mapping[str, Any]], like: Cell | None = None
) -> None:
    """At every shape, or only at that of one cell."""
    factors = setup.design.factors
    for witness in witnesses:
        segments = [Segment(tuple(cell), *span) for cell, *span in witness["segments"]]
        if like is None or shape_of(factors, like) == shape_of(factors, segments[0].cell):
            fresh = _checksums(setup, segments)
            if change := _change(setup, segments, witness["numbers"], fresh, _DATA_TOLERANCE):
                raise _refusal(f"another design: {change}")


def _checksums(setup: Setup, segments: Sequence[Segment]) -> Numbers:
    generator, numbers = setup.workshop(segments[0].cell).generator, defaultdict(list)
    with kernel_settings():
        for data in generator.on_host(Members.of(segments)):
            for table, columns in data.tables.items():
                for name, values in columns.items():
                    levels = list(generator.levels[table].get(name, ()))
                    title = f"the column {name!r}" + f" of {table!r}" * bool(table)
                    title += f" ({len(values):,} rows{f', levels {levels}' * bool(levels)})"
                    flat = values.ravel()[: len(_WEIGHTS)].astype(float)
                    numbers[title].append(
                        np.where(np.isfinite(flat), flat, 0.7) @ _WEIGHTS[: len(flat)]
                    )
            for name, value in zip(generator.truths, data.truth, strict=True):
                numbers[f"the truth {name!r}"].append(value)
    return _as_json(numbers)


def describe_estimator(setup: Setup, name: str, cell: Cell) -> dict[str, Any]:
    """Its entry in a manifest."""
    method = setup.methods[name]
    entry = {"settings": method.settings(), "code": method.fingerprint(), "planned": []}
    return entry | {"cell": cell, "numbers": _model_witness(setup, name, cell)}


def _model_witness(setup: Setup, name: str, cell: Cell) -> Numbers:
    """A sampler's rows vary too much to show a change, so its model is asked for numbers."""
    runner = setup.workshop(cell).runner(name)
    if not isinstance(runner, BuiltIn):
        return {}
    with kernel_settings():
        numbers = runner.witness(Members.of([Segment(cell, 0, _IN_A_CELL)]))
    aimed = [x for x in runner.estimands if runner.method.target(x) in runner.generator.truths]
    return _as_json(numbers | {f"whether {x!r} has a truth": [1] * _IN_A_CELL for x in aimed})


def require_same_estimator(
    setup: Setup, name: str, entry: Mapping[str, Any], store: Store, workers: Workers
) -> None:
    method, cell = setup.methods[name], tuple(entry["cell"])
    was, now = entry["settings"], json.loads(json.dumps(method.settings()))
    for setting in (key for key in was | now if was.get(key) != now.get(key)):
        old, new = (repr(one[setting]) if setting in one else "the default" for one in (was, now))
        raise _other_estimator(
            name, f"`{setting.removeprefix('estimator.')}` was {old} and is now {new}"
        )
    if method.is_built_in:
        fresh, segments = _model_witness(setup, name, cell), [Segment(cell, 0, _IN_A_CELL)]
        stored = dict.fromkeys(fresh, [None] * _IN_A_CELL) | entry["numbers"]
        if change := _change(setup, segments, stored, fresh, _ANSWER_TOLERANCE):
            raise _other_estimator(name, change)
    else:
        unchanged = method.python and entry["code"] == method.fingerprint()
        _require_same_rows(setup, name, store, workers, _PATIENCE if unchanged else math.inf)


def _require_same_rows(
    setup: Setup, name: str, store: Store, workers: Workers, patience: float
) -> None:
    def run(segments: list[Segment]) -> Numbers:
        return _by_estimand(workers.run(setup, Chunk(segments, (name,))), segments)

    began = time.monotonic()
    for segments in _turns(setup, name, store.samples(name, _IN_A_CELL)):
        fresh = run(segments)
        stored = _by_estimand(pa.concat_tables(store.read([(name, s) for s in segments])), segments)
        blank = dict.fromkeys(stored | fresh, [None] * Members.of(segments).count)
        if change := _change(setup, segments, blank | stored, blank | fresh, _ANSWER_TOLERANCE):
            if not _change(setup, segments, fresh, run(segments), _ANSWER_TOLERANCE):
                raise _other_estimator(name, change)
            warnings.warn(
                f"The estimator {name!r} gives other answers each time, so a change in it cannot "
                "be seen. Let it take its random numbers from an argument called `rng`.",
                stacklevel=2,
            )
            return
        if time.monotonic() - began > patience:
            return


def _turns(setup: Setup, name: str, segments: list[Segment]) -> Iterator[list[Segment]]:
    """A shape at a time or, in slow Python, a cell at a time with the shapes taking turns."""
    shapes = _by_shape(setup, segments)
    if not setup.methods[name].python:
        yield from shapes
        return
    for rank in range(max(map(len, shapes), default=0)):
        yield from ([own[rank]] for own in shapes if rank < len(own))


def _by_shape(setup: Setup, segments: Sequence[Segment]) -> list[list[Segment]]:
    groups = defaultdict(list)
    for segment in segments:
        groups[shape_of(setup.design.factors, segment.cell)].append(segment)
    return list(groups.values())


def _by_estimand(table: pa.Table, segments: Sequence[Segment]) -> Numbers:
    rows = table.to_pandas()
    keys = table.column_names[: table.column_names.index("replication") + 1]
    rows["member"] = rows.groupby(keys, sort=False, observed=True).ngroup()
    # A failed call has the same row for whichever estimands its neighbours returned.
    rows = rows[rows["estimate"].notna()]
    index = pd.RangeIndex(Members.of(segments).count)
    return {
        f"the {part} of {estimand!r}": own.set_index("member")[part].reindex(index).to_numpy()
        for estimand, own in rows.groupby("estimand", sort=False, observed=True)
        for part in (*PARTS, "truth")
    }


def _as_json(numbers: Mapping[str, Sequence[Any]]) -> Numbers:
    return {k: [float(x) if np.isfinite(x) else None for x in xs] for k, xs in numbers.items()}


def _change(
    setup: Setup, segments: Sequence[Segment], stored: Numbers, fresh: Numbers, tolerance: float
) -> str | None:
    """The odd replication may differ, since rounding can carry a value across a threshold."""
    segment = Members.of(segments).segment
    sizes = np.bincount(segment)
    for name, values in stored.items():
        old, new = np.array(values, float), np.array(fresh.get(name, np.inf), float)
        usual = np.bincount(segment, np.where(np.isfinite(old), np.abs(old), 0)) / sizes
        differ = ~np.isclose(new, old, 0, tolerance * usual[segment], equal_nan=True)
        counts = np.bincount(segment, differ)
        if (counts >= np.minimum(sizes, 2)).any() or differ.sum() > 1 + 0.05 * len(differ):
            cell = describe(setup.design.factors, segments[int(counts.argmax())].cell)
            return f"{name} has changed" + f" at {cell}" * bool(cell)
    return None
