"""Reading a table from a file."""

import csv
import io
import re
from importlib import import_module
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from jaxstrat.errors import DataError

_MISSING = [".", " "]  # Stata's and SPSS's marks, besides those that pandas knows


def read_table(
    path: str | Path, *, skip_rows: int = 0, decimal: str | None = None, encoding: str = "utf-8-sig"
) -> pd.DataFrame:
    """Read CSV, TSV, Parquet, Excel, Stata, SAS or SPSS, going by the file's suffix.

    `skip_rows` passes over lines above the header. The decimal mark of a text file is a point,
    or a comma if semicolons separate the fields and some number holds one. Wholly empty rows
    are not data, and the index gives each row's place in the file, counted from 1.
    """
    path = Path(path)
    try:
        match path.suffix.lower():
            case ".parquet" | ".pq":
                table = pd.read_parquet(path)
            case ".xlsx" | ".xlsm":
                table = pd.read_excel(path, skiprows=skip_rows, na_values=_MISSING)
            case ".dta":
                table = pd.read_stata(path)
            case ".sas7bdat":
                table = pd.read_sas(path, encoding="infer")
            case ".xpt":  # pandas reads this format's 0 as 5e-79
                table = import_module("pyreadstat").read_xport(path)[0]
            case ".sav":
                table = pd.read_spss(path)
            case _:
                table = _read_text(path.read_text(encoding), skip_rows, decimal)
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its `encoding`, "
            'such as "cp1252" or "utf-16".'
        ) from error
    except ImportError as error:
        raise DataError(f"Reading {path} needs jaxstrat's `files` extra: {error}") from error
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, LookupError, csv.Error, BadZipFile) as error:
        raise DataError(
            f"Cannot read {path}: {str(error).strip()}. If lines stand above the header, "
            "give their number as `skip_rows`."
        ) from error
    table.index = pd.RangeIndex(1, len(table) + 1)
    return table.rename(columns=lambda name: str(name).strip()).dropna(how="all")


def _read_text(text: str, skip_rows: int, decimal: str | None) -> pd.DataFrame:
    text = text.split("\n", skip_rows)[-1].lstrip("\n")
    header = text.partition("\n")[0]
    delimiter = csv.Sniffer().sniff(header, ",;\t|").delimiter
    if decimal is None:
        decimal = "," if delimiter == ";" and re.search(r"\d,\d", text) else "."
    options = {"sep": delimiter, "skipinitialspace": True}
    table = pd.read_csv(
        io.StringIO(text), decimal=decimal, na_values=_MISSING, low_memory=False, **options
    )
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    # pandas would hide a repeated name by numbering it.
    names = pd.read_csv(io.StringIO(header), header=None, dtype=str, na_filter=False, **options)
    return table.set_axis(names.iloc[0].tolist(), axis="columns")
