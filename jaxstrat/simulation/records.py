"""The rows of a study, as Arrow tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxstrat.simulation.answers import PARTS, USABLE, Answers
from jaxstrat.simulation.generation import Members
from jaxstrat.simulation.method import Method

_TEXT = pa.dictionary(pa.int32(), pa.string())
_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": _TEXT}
COLUMNS = {
    "replication": pa.int64(),
    "estimator": _TEXT,
    "estimand": _TEXT,
    **dict.fromkeys((*PARTS, "truth"), pa.float64()),
    "status": _TEXT,
    "usable": pa.bool_(),
    "target": _TEXT,
}


def schema(factors: Mapping[str, str]) -> pa.Schema:
    return pa.schema({name: _TYPES[kind] for name, kind in factors.items()} | COLUMNS)


def tabulate(
    factors: Mapping[str, str],
    members: Members,
    name: str,
    method: Method,
    answers: Answers,
    truths: Mapping[str, np.ndarray],
) -> pa.Table:
    """A row for each replication and estimand, in that order."""
    width = len(answers.estimands)
    values, codes = answers.values.reshape(-1, len(PARTS)).T, answers.codes.ravel()
    stands = np.isin(answers.statuses, USABLE)[codes]
    faults = {"not finite": ~np.isfinite(values[0]), "invalid interval": values[2] > values[3]}
    faults["invalid interval"] |= values[1] < 0
    for status, found in faults.items():
        codes, stands = np.where(stands & found, answers.code(status), codes), stands & ~found
    targets = [method.target(estimand) for estimand in answers.estimands]
    unknown = np.full(members.count, np.nan)
    truth = np.column_stack([_decimal(truths[x]) if x in truths else unknown for x in targets])
    estimand, segment = np.tile(np.arange(width), members.count), members.segment.repeat(width)
    columns = [
        *(_lookup(column, segment) for column in zip(*members.cells, strict=True)),
        members.replication.repeat(width).astype(np.int64),
        _lookup([name], 0 * estimand),
        _lookup(answers.estimands, estimand),
        *values,
        truth.ravel(),
        _lookup(answers.statuses, codes),
        stands,
        _lookup(targets, estimand),
    ]
    return pa.table(columns, schema(factors))


def _lookup(values: Sequence[Any], index: np.ndarray) -> pa.Array:
    array = pa.array(values)
    return (array.dictionary_encode() if array.type == pa.string() else array).take(index)


def _decimal(values: np.ndarray) -> np.ndarray:
    """From float32 by the shortest decimal, so that a truth of 0.1 stays 0.1."""
    coded = pa.array(values).dictionary_encode()
    return pc.cast(coded.dictionary.cast("string"), "float64").take(coded.indices).to_numpy()
