"""`jaxstrat simulate` and `jaxstrat devices`."""

import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import jaxstrat as js
from designs import study
from jaxstrat.cli import app
from jaxstrat.simulation import schedule

EXAMPLES = Path(__file__).parents[2] / "examples"
SPEC = """
[study]
design = "designs:normal"
replications = 40

[[grid]]
n = 10
mu = [0, 0.5]

[estimators.mean]
function = "designs:mean"
"""


def simulate(folder, *options, text=SPEC):
    (folder / "study.toml").write_text(text)
    arguments = ["simulate", str(folder / "study.toml"), "--out", str(folder / "out"), *options]
    return CliRunner().invoke(app, arguments)


def test_shards_a_time_limit_and_the_rest(tmp_path):
    assert simulate(tmp_path, "--shard", "2/2").stdout == "Shard 2/2 is done.\n"
    late = simulate(tmp_path, "--time-limit", "0")
    assert (late.exit_code, late.stdout.split(":")[0]) == (3, "UNFINISHED")
    whole = simulate(tmp_path)
    assert (whole.exit_code, whole.stdout) == (0, f"{study()}\n")
    assert "seed 0, not 2" in simulate(tmp_path, "--seed", "2").stderr


def test_the_example(tmp_path):
    shutil.copy(EXAMPLES / "nonresponse.py", tmp_path)
    text = (EXAMPLES / "nonresponse.toml").read_text()
    assert simulate(tmp_path, "--replications", "200", text=text).exit_code == 0
    table = js.load(tmp_path / "out").performance(where={"rho": -0.6}).dropna(subset="bias")
    errors = (table["bias"] / table["bias_mcse"]).abs().groupby(table["estimator"])
    assert errors.max()["two-step"] < 4 < errors.min()["respondents"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replications", "replicates", "Did you mean 'replications'"),
        ("= 40", '= "40"', "must be of type int"),
        ("designs:normal", "designs:normol", "Did you mean 'normal'"),
        ("designs:normal", "normal", "file.py:name"),
        ("designs:normal", "absent:normal", "Cannot load"),
        ("designs:normal", "absent.py:normal", "absent.py"),
        ('function = "designs:mean"', "python = true", "either `function`"),
        ("function", "funtcion", "Did you mean 'function'"),
        ("[estimators.mean]", "[estimators]", "section of its own"),
    ],
)
def test_a_mistake_in_the_specification(old, new, message, tmp_path):
    result = simulate(tmp_path, text=SPEC.replace(old, new))
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_gives_the_time_remaining_on_standard_error(terminal, monkeypatch, capsys):
    monkeypatch.setattr(schedule, "_LOG_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    study(replications=200_000)
    printed = capsys.readouterr()
    assert "of 400,000 replications, about 0:00:" in printed.err
    assert not printed.out


def test_devices():
    assert "cpu 0: " in CliRunner().invoke(app, ["devices"]).stdout
