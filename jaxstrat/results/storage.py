"""A fit as one zip file of JSON, Parquet and NumPy arrays. Nothing in it is a pickle."""

import dataclasses
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd

from jaxstrat.errors import DataError
from jaxstrat.results.files import write_whole
from jaxstrat.results.fit import Fit, Predictor

FORMAT_VERSION = 1
_TABLES = ("summary", "parameters", "modes", "covariance", "tests", "balance")


def save(fit: Fit, path: Path) -> None:
    """A failure never harms an earlier file."""
    public = [field.name for field in dataclasses.fields(fit) if not field.name.startswith("_")]
    manifest = {
        "format": "jaxstrat fit",
        "format_version": FORMAT_VERSION,
        "fields": {name: getattr(fit, name) for name in public},
        "draws": list(fit._draws),
        "predictor": fit._predictor and fit._predictor.describe(),
    }
    tables = {name: build() for name in _TABLES if (build := getattr(fit, f"_{name}"))}
    if fit._membership is not None:
        membership = fit._membership_table
        # Parquet wants one type in a column, which an index of mixed labels lacks.
        is_mixed = membership.index.nlevels == 1 and "mixed" in membership.index.inferred_type
        tables["membership"] = membership.rename(index=str) if is_mixed else membership

    path.parent.mkdir(parents=True, exist_ok=True)
    with write_whole(path) as whole, ZipFile(whole, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest, indent=2))
        for name, table in tables.items():
            archive.writestr(f"{name}.parquet", table.to_parquet())
        with archive.open("draws.npy", "w", force_zip64=True) as file:
            np.save(file, np.array(list(fit._draws.values())), allow_pickle=False)


def read(path: str | Path, restore: Callable[[dict[str, Any]], Predictor]) -> Fit:
    try:
        with ZipFile(path) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{path} has format version {manifest['format_version']}, and this jaxstrat "
                    f"reads up to {FORMAT_VERSION}. Upgrade jaxstrat."
                )
            tables = {
                name.removesuffix(".parquet"): pd.read_parquet(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
                if name.endswith(".parquet")
            }
            draws = np.load(io.BytesIO(archive.read("draws.npy")), allow_pickle=False)
        fields, predictor = manifest["fields"], manifest["predictor"]
        return Fit(
            **{name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()},  # type: ignore[arg-type]
            **{f"_{name}": table.copy for name, table in tables.items()},
            _draws=dict(zip(manifest["draws"], draws, strict=True)),
            _predictor=predictor and restore(predictor),
        )
    except (BadZipFile, KeyError, TypeError, json.JSONDecodeError, IsADirectoryError) as error:
        raise DataError(f"{path} is not a saved jaxstrat fit, or is damaged: {error}") from error
