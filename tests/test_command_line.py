"""`jaxstrat fit` on files as people save them."""

from pathlib import Path

import pandas as pd
import pyreadstat
import pytest
from typer.testing import CliRunner

import jaxstrat as js
from jaxstrat.cli import app
from synthetic import trial, usual_model

EXAMPLES = Path(__file__).parents[1] / "examples"
TABLE = trial().round(4)
SPEC = """
[strata]
design = "noncompliance"
assigned = "z"
received = "d"

[outcome]
family = "Gaussian"
formula = "y ~ age + site"

[model]
exclusion = ["never", "always"]
method = "ml"
"""


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def fit(tmp_path):
    def fit(*arguments, spec=SPEC):
        (tmp_path / "spec.toml").write_text(spec)
        return run("fit", tmp_path / "spec.toml", *arguments)

    return fit


@pytest.fixture
def clean(tmp_path):
    TABLE.to_csv(tmp_path / "clean.csv", index=False)
    return tmp_path / "clean.csv"


WRITERS = {
    "r.csv": lambda path: TABLE.assign(note=None).to_csv(path, quoting=2, na_rep="NA"),
    "excel.csv": lambda path: TABLE.to_csv(path, encoding="utf-8-sig", lineterminator="\r\n"),
    "european.csv": lambda path: TABLE.to_csv(path, sep=";", decimal=",", index=False),
    "tabs.tsv": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "headers.csv": lambda path: TABLE.rename(columns=lambda c: f" {c.upper()} ").to_csv(path),
    "spaces.csv": lambda path: path.write_text(TABLE.to_csv(index=False).replace("h\n", "h \n", 9)),
    "gaps.csv": lambda path: path.write_text(TABLE.to_csv(index=False) + "\n,,,,,\n\n"),
    "table.parquet": TABLE.to_parquet,
    "table.xlsx": TABLE.to_excel,
    "table.dta": TABLE.to_stata,
    "table.sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "table.xpt": lambda path: pyreadstat.write_xport(TABLE, path, file_format_version=5),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_file_gives_the_tables_answer(name, fit, tmp_path):
    WRITERS[name](tmp_path / name)
    result = fit(tmp_path / name)
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout == f"{usual_model('y ~ age + site', 'ml').fit(TABLE)}\n"


def test_a_title_above_the_header(fit, clean):
    expected = fit(clean).stdout
    clean.write_text("Synthetic trial\n\n" + clean.read_text())
    assert "skip_rows" in fit(clean).stderr
    assert fit(clean, spec=SPEC + "[data]\nskip_rows = 2").stdout == expected


def test_another_encoding_is_named(fit, clean):
    expected = fit(clean).stdout
    clean.write_text(clean.read_text(), "utf-16")
    assert "`encoding`" in fit(clean).stderr
    assert fit(clean, spec=SPEC + '[data]\nencoding = "utf-16"').stdout == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("exclusion", "exclusions", "Did you mean 'exclusion'"),
        ("[model]", "[modle]", "Did you mean 'model'"),
        ('received = "d"', "", "needs `received`"),
        ('"ml"', "ml", "not valid TOML"),
        ('"d"', '"d"\none_sided = "no"', "`one_sided` in [strata] must be of type bool"),
        ('"ml"', '"auto"\n[priors]\n"sigma*" = {distribution = "Gama"}', "Did you mean 'Gamma'"),
    ],
)
def test_a_mistake_in_the_specification(old, new, message, fit, clean):
    result = fit(clean, spec=SPEC.replace(old, new))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_several_files_are_saved_and_no_input_is_overwritten(fit, clean, tmp_path):
    TABLE[:590].to_csv(tmp_path / "part.csv")
    assert fit(clean, tmp_path / "part.csv", "--out", tmp_path / "fits").exit_code == 0
    assert [js.load(tmp_path / "fits" / f"{n}.fit").rows for n in ("clean", "part")] == [600, 590]
    assert fit(clean, "--out", clean).exit_code == 2
    pd.testing.assert_frame_equal(pd.read_csv(clean), TABLE)


def test_a_fit_that_does_not_converge_exits_with_1(fit, clean):
    result = fit(clean, spec=SPEC.replace('"ml"', '"auto"\n[fit]\nmax_draws = 100'))
    assert result.exit_code == 1
    assert result.stdout.startswith("NOT CONVERGED")


def test_the_demo_and_the_example():
    assert "vitamin A saved 3.1 lives in 1,000" in run("demo").stdout
    example = run("fit", EXAMPLES / "vitamin_a.toml", EXAMPLES / "vitamin_a.csv")
    assert example.exit_code == 0
    assert "23,682 units" in example.stdout
