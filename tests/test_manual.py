"""The manual's examples run."""

import re
import shutil
from pathlib import Path

import pytest

import jaxstrat as js
from jaxstrat.cli.spec import read_spec
from jaxstrat.cli.study_spec import read_study

ROOT = Path(__file__).parents[1]
PAGES = ["models", "outcomes", "discontinuity", "fitting", "selection", "simulation"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/{page}.md" for page in PAGES)],
)
def test_python_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    printed = capsys.readouterr().out
    assert "estimate" in printed
    assert "NOT CONVERGED" not in printed


def test_the_specification_examples(tmp_path):
    models, (*fits, study) = [], blocks("docs/command-line.md", "toml")
    (tmp_path / "study.toml").write_text(study)
    shutil.copy(ROOT / "examples/nonresponse.py", tmp_path)
    assert read_study(tmp_path / "study.toml", {})["estimators"]["heckman"].estimator.method == "ml"
    for text in fits:
        (tmp_path / "spec.toml").write_text(text)
        models.append(read_spec(tmp_path / "spec.toml").model)
    assert models[0].strata == js.truncation(("arm", "active"), "alive", monotone="increasing")
    assert models[1].strata.names == ("NE", "01/*0", "01/*1", "11/00", "11/01", "11/11")
    assert [outcome.name for outcome in models[1].outcomes] == ["credits", "grade"]
    assert (models[2].method, models[2].cluster) == ("two-step", "county")
    assert models[3] == js.WindowBalance("score", 16, ["male", "school"], [2, 2.5, 3])
