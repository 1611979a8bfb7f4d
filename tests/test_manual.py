"""The manual's examples run."""

import re
from pathlib import Path

import pytest

import jaxstrat as js
from jaxstrat.cli.spec import read_spec

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/models.md", "docs/fitting.md"])
def test_python_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    printed = capsys.readouterr().out
    assert "r_hat" in printed
    assert "NOT CONVERGED" not in printed


def test_the_specification_example(tmp_path):
    (tmp_path / "spec.toml").write_text(*blocks("docs/command-line.md", "toml"))
    strata = js.truncation(("arm", "active"), "alive", monotone="increasing")
    assert read_spec(tmp_path / "spec.toml").model.strata == strata
