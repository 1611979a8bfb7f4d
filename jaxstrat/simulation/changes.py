"""Refuse to add to a folder what another seed, design or estimator would make.

Code is judged by what it does. A *witness* is a few replications, with checksums of their data.
"""

import json
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxstrat.engine.compiler import kernel_settings
from jaxstrat.errors import ModelError, listed
from jaxstrat.simulation.answers import PARTS
from jaxstrat.simulation.built_in import BuiltIn
from jaxstrat.simulation.chunk import Setup
from jaxstrat.simulation.generation import Design, Members, Segment
from jaxstrat.simulation.grid import Cell, describe, shape_of
from jaxstrat.simulation.manifest import Manifest

_REPLICATIONS, _CELLS = 16, 8  # in one witness
_PYTHON_REPLICATIONS = 4
_SHAPES = 3  # at which an estimator is tried
_ROWS = 4096  # in a checksum
# Shares of a number's usual size. They pass another processor's rounding.
_DATA_TOLERANCE, _ANSWER_TOLERANCE = 2e-5, 1e-4
Numbers = dict[str, list[float | None]]


def _refusal(change: str, remedy: str = "Undo that, or use another folder.") -> ModelError:
    return ModelError(f"This folder holds a study with {change}. {remedy}")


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


def require_same_design(
    setup: Setup, witnesses: Sequence[Mapping[str, Any]], like: Cell | None = None
) -> None:
    """At every shape, or only at that of one cell."""
    factors = setup.design.factors
    for witness in witnesses:
        segments = _segments(witness)
        shape = shape_of(factors, segments[0].cell)
        if like is not None and shape != shape_of(factors, like):
            continue
        if name := _first_change(witness["numbers"], _checksums(setup, segments), _DATA_TOLERANCE):
            cell = describe(factors, shape)
            raise _refusal(f"another design: {name} has changed" + f" at {cell}" * bool(cell))


def design_witnesses(setup: Setup, cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """One for each shape."""
    spreads = (_spread(own, _REPLICATIONS) for own in _by_shape(setup.design, cells))
    return [{"segments": one, "numbers": _checksums(setup, one)} for one in spreads]


def describe_estimator(setup: Setup, name: str, cells: Sequence[Cell]) -> dict[str, Any]:
    """Its entry in a manifest."""
    method, shapes = setup.methods[name], _by_shape(setup.design, cells)
    count = _PYTHON_REPLICATIONS if method.python else _REPLICATIONS
    spreads = [_spread(own, count) for own in _evenly(shapes, 1 if method.python else _SHAPES)]
    witnesses = [{"segments": one, "numbers": _answers(setup, name, one)} for one in spreads]
    return {"settings": method.settings(), "witnesses": witnesses, "planned": []}


def require_same_estimator(setup: Setup, name: str, entry: Mapping[str, Any]) -> None:
    def changed(change: str) -> ModelError:
        remedy = "Undo that, give the new estimator another name, or use another folder."
        return _refusal(f"another estimator called {name!r}: {change}", remedy)

    was, now = entry["settings"], json.loads(json.dumps(setup.methods[name].settings()))
    for setting in (key for key in was | now if was.get(key) != now.get(key)):
        old, new = (repr(one[setting]) if setting in one else "the default" for one in (was, now))
        raise changed(f"`{setting.removeprefix('estimator.')}` was {old} and is now {new}")
    for witness in entry["witnesses"]:
        stored, segments = witness["numbers"], _segments(witness)
        fresh = _answers(setup, name, segments)
        change = next(iter(sorted(stored.keys() ^ fresh.keys())), None)
        if change := change or _first_change(stored, fresh, _ANSWER_TOLERANCE):
            if not _first_change(fresh, _answers(setup, name, segments), _ANSWER_TOLERANCE):
                raise changed(f"{change} has changed")
            warnings.warn(
                f"The estimator {name!r} gives other answers each time, so a change in it cannot "
                "be seen. Let it take its random numbers from an argument called `rng`.",
                stacklevel=2,
            )


def _segments(witness: Mapping[str, Any]) -> list[Segment]:
    return [Segment(tuple(cell), start, stop) for cell, start, stop in witness["segments"]]


def _by_shape(design: Design, cells: Sequence[Cell]) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[shape_of(design.factors, cell)].append(cell)
    return list(groups.values())


def _evenly(items: Sequence[Any], most: int) -> list[Any]:
    return [items[k] for k in np.linspace(0, len(items) - 1, min(most, len(items)), dtype=int)]


def _spread(cells: Sequence[Cell], count: int) -> list[Segment]:
    chosen = _evenly(cells, min(_CELLS, count // 2))
    return [Segment(cell, 0, count // len(chosen)) for cell in chosen]


def _checksums(setup: Setup, segments: Sequence[Segment]) -> Numbers:
    generator, numbers = setup.workshop(segments[0].cell).generator, defaultdict(list)
    with kernel_settings():
        drawn = generator.on_host(Members.of(segments))
    for data in drawn:
        for table, columns in data.tables.items():
            for name, values in columns.items():
                levels = list(generator.levels[table].get(name, ()))
                title = f"the column {name!r}" + f" of {table!r}" * bool(table)
                title += f" ({len(values):,} rows{f', levels {levels}' * bool(levels)})"
                flat = np.nan_to_num(values.ravel()[:_ROWS].astype(float), False, -0.7, 1.3, -1.3)
                numbers[title].append(flat @ np.cos(np.arange(len(flat)) ** 2))
        for name, value in zip(generator.truths, data.truth, strict=True):
            numbers[f"the truth {name!r}"].append(value)
    return _as_json(numbers)


def _answers(setup: Setup, name: str, segments: Sequence[Segment]) -> Numbers:
    """Running a function also shows its mistakes before the folder has heard of it."""
    workshop, members, method = (
        setup.workshop(segments[0].cell),
        Members.of(segments),
        setup.methods[name],
    )
    runner = workshop.runner(name)
    if isinstance(runner, BuiltIn):
        with kernel_settings():
            numbers, estimands = runner.witness(members), runner.estimands
    else:
        (answers,), _ = workshop.estimate(members, [name])
        estimands = setup.estimands[name] = answers.estimands
        errors = [answers.statuses[code] for code in answers.codes.ravel()]
        if not method.record and all(error.startswith("error") for error in errors):
            raise ModelError(
                f"The estimator {name!r} failed on each of its first replications, with this "
                f"{errors[0]}\nIf it is meant to fail so often, name its estimands in `record`."
            )
        numbers = {
            f"the {part} of {estimand!r}": answers.values[:, row, column].tolist()
            for row, estimand in enumerate(estimands)
            for column, part in enumerate(PARTS)
        }
    aimed = [x for x in estimands if method.target(x) in workshop.generator.truths]
    return _as_json(numbers | {f"whether {estimand!r} has a truth": [] for estimand in aimed})


def _as_json(numbers: Mapping[str, Sequence[float]]) -> Numbers:
    return {k: [float(x) if np.isfinite(x) else None for x in xs] for k, xs in numbers.items()}


def _first_change(stored: Numbers, fresh: Numbers, tolerance: float) -> str | None:
    """One replication may differ, since rounding can carry a value across a threshold."""
    for name, values in stored.items():
        if name not in fresh:
            return name
        old, new = np.array(values, float), np.array(fresh[name], float)
        size = np.abs(np.nan_to_num(old)).sum() / max(len(old), 1)
        if np.sum(~np.isclose(new, old, 0, tolerance * size, equal_nan=True)) > 1:
            return name
    return None
