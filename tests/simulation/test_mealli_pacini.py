"""The paper's study from the command line, against an independent implementation in NumPy."""

import pytest
from typer.testing import CliRunner

import jaxstrat as js
from jaxstrat.cli import app
from jaxstrat.studies import mealli_pacini

# The mean and quartiles of gamma, and of Diff at the highest maximum, from 500 replications.
INDEPENDENT = {
    "2a": [(1.03, 0.91, 1.15), (1.03, 0.87, 1.19)],
    "2b": [(1.03, 0.93, 1.10), (1.14, 0.97, 1.29)],
    "3": [(1.33, 1.20, 1.46), (1.06, 0.92, 1.14)],
    "4": [(1.32, 1.17, 1.49), (1.16, 0.98, 1.30)],
    "5": [(0.97, 0.77, 1.17), (0.97, 0.78, 1.16)],
    "6": [(1.37, 1.04, 1.62), (1.02, 0.89, 1.13)],
}


def test_tables_2_to_6(tmp_path):
    result = CliRunner().invoke(app, ["reproduce", "mealli-pacini", "--out", str(tmp_path)])
    assert result.exit_code == 0
    assert result.stdout.count("\nTable ") == 6
    tables = mealli_pacini.tables(js.load(tmp_path))
    assert tables["usable"].min() >= 990
    for table, figures in INDEPENDENT.items():
        for parameter, (mean, *quartiles) in zip(("gamma", "Diff"), figures, strict=True):
            # About three Monte Carlo errors of the difference. Two steps vary more.
            slack = 0.02 * (parameter == "gamma" and table in "56")
            row = tables.loc[table, parameter]
            assert row["mean"] == pytest.approx(mean, abs=0.04 + slack)
            assert [row["q1"], row["q3"]] == pytest.approx(quartiles, abs=0.06 + slack)
