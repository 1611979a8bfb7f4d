import dataclasses
import json
from zipfile import ZipFile

import arviz
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import jaxstrat as js
from synthetic import everything, trial, usual_model


@pytest.fixture(scope="module", params=["auto", "ml"])
def fit(request):
    table = trial().rename(columns={"y": "$y$"}).rename(index="unit {}".format)
    return usual_model("`$y$` ~ age", request.param).fit(table, seed=1)


def test_a_saved_fit_opens_whole(fit, tmp_path):
    fit.save(tmp_path / "new folder" / "fit")
    loaded = js.load(tmp_path / "new folder" / "fit")
    assert str(loaded) == str(fit)
    for view in (everything, js.Fit.membership, lambda f: f.modes):
        pd.testing.assert_frame_equal(view(loaded), view(fit))
    if fit.method != "ml":
        assert loaded.to_xarray().identical(fit.to_xarray())


def test_a_failed_save_leaves_the_earlier_file(fit, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left on device")

    fit.save(tmp_path / "fit")
    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit.save(tmp_path / "fit")
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]
    assert js.load(tmp_path / "fit").loglik == fit.loglik


def test_other_files_are_refused(tmp_path):
    (tmp_path / "table").write_text("a,b\n")
    with pytest.raises(js.DataError, match="not a saved"):
        js.load(tmp_path / "table")
    with ZipFile(tmp_path / "later", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format_version": 99}))
    with pytest.raises(js.DataError, match="Upgrade"):
        js.load(tmp_path / "later")


def test_a_fit_cannot_be_changed(fit):
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.loglik = 0
    table = fit.summary()
    table["estimate"] = 0.0
    assert fit.summary()["estimate"].any()


def test_the_summary_agrees_with_arviz():
    fit = usual_model().fit(trial(), seed=1)
    theirs = arviz.summary(fit.to_xarray()[["effect[complier]", "outcome[age]"]], round_to="none")
    ours = everything(fit).loc[theirs.index]
    assert ours[["estimate", "se"]].to_numpy() == approx(theirs[["mean", "sd"]].to_numpy())
    assert ours["ess"].to_numpy() == approx(theirs["ess_bulk"].to_numpy(), rel=0.1)


@pytest.mark.parametrize("kind", ["posterior", "trace", "modes"])
def test_plots_show_the_effect_and_the_shares(fit, kind, tmp_path):
    if (fit.method, kind) == ("ml", "trace"):
        with pytest.raises(js.ModelError, match="no chains"):
            fit.plot(kind)
        return
    figure = fit.plot(kind)
    figure.savefig(tmp_path / "plot.png")
    titles = [axes.get_title() for axes in figure.axes]
    assert titles == ["effect[complier]", "share[never]", "share[complier]", "share[always]"]
