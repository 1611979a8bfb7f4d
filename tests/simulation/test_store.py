"""A study's folder, through growth, interruption, damage and changes of mind."""

import errno
import json
import shutil
from collections import deque
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import jaxstrat as js
from designs import mean, median, noncompliant, normal, strata, study
from jaxstrat.engine import sizing
from jaxstrat.simulation import schedule, store
from jaxstrat.simulation import study as view
from jaxstrat.simulation.chunk import Finished
from jaxstrat.simulation.generation import Segment, size_of

STORED = Path(__file__).parent / "study_format_1"


@pytest.fixture(autouse=True)
def _many_chunks(monkeypatch):
    monkeypatch.setattr(sizing, "_CPU_SINGLE_PASS_WIDTH", 64)
    monkeypatch.setattr(schedule, "_MOST", 8)


@pytest.fixture
def work(monkeypatch):
    """Each (estimator, cell, replication) that is run, other than to check for changes."""
    done, running, run_chunk, work_off = [], [False], schedule.run_chunk, schedule.work_off

    def working(*arguments):
        running.append(True)
        work_off(*arguments)
        running.append(False)

    def counting(setup, chunk, **options):
        for cell, start, stop in chunk.segments * running[-1]:
            done.extend((name, cell, k) for name in chunk.methods for k in range(start, stop))
        return run_chunk(setup, chunk, **options)

    monkeypatch.setattr(schedule, "run_chunk", counting)
    monkeypatch.setattr(schedule, "work_off", working)
    return done


def assert_same(found, expected):
    assert_frame_equal(found.estimates(), expected.estimates(), check_categorical=False, atol=1e-6)
    assert len(pd.read_parquet(found.folder)) == len(expected.estimates())


def test_only_new_work_runs(tmp_path, work):
    small = study(tmp_path, replications=13).estimates()
    larger = {"grid": {"mu": [1, 0, 0.5], "n": 10}, "estimators": {"mean": mean, "median": median}}
    grown = study(tmp_path, **larger)
    assert len(work) == len(set(work)) == 3 * 2 * 40
    assert_frame_equal(study(tmp_path, replications=13).estimates(), small)
    assert len(work) == 240
    assert_same(grown, study(**larger | {"grid": {"n": 10, "mu": [1, 0, 0.5]}}))
    assert js.load(tmp_path).counts()["attempted"].tolist() == [40] * 6


def test_random_requests_add_up_to_the_whole(tmp_path, work):
    generator, both = np.random.default_rng(0), {"mean": mean, "median": median}
    for _ in range(8):
        name, parts = generator.choice(list(both)), generator.integers(1, 6)
        study(
            tmp_path,
            estimators={name: both[name]},
            replications=generator.integers(1, 41),
            shard=f"{generator.integers(parts) + 1}/{parts}",
        )
    whole = study(tmp_path, estimators=both)
    assert len(work) == len(set(work)) == 160
    assert_same(whole, study(estimators=both))


@pytest.mark.parametrize("event", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_an_interrupted_run_keeps_its_chunks_and_resumes(event, tmp_path, monkeypatch):
    write_table, calls = store.pq.write_table, []

    def failing(table, file, **options):
        calls.append(len(table))
        if len(calls) == 4:
            file.write(b"PAR1")
            raise event
        write_table(table, file, **options)

    monkeypatch.setattr(store.pq, "write_table", failing)
    with pytest.raises(type(event)):
        study(tmp_path)
    assert len(list((tmp_path / "chunks").iterdir())) == 3
    assert str(js.load(tmp_path)).startswith(f"UNFINISHED: {sum(calls[:3])} of 80")
    assert_same(study(tmp_path), study())


def test_damaged_and_repeated_chunks_count_for_nothing(tmp_path, monkeypatch):
    study(tmp_path / "a")
    monkeypatch.setattr(schedule, "_FIRST", 3)
    study(tmp_path / "b")
    for path in sorted((tmp_path / "b/chunks").iterdir())[:3]:
        path.unlink()
    shutil.copytree(tmp_path / "b/chunks", tmp_path / "a/chunks", dirs_exist_ok=True)
    assert js.load(tmp_path / "a").complete
    assert_same(study(tmp_path / "a", time_limit=0), study())
    shutil.copytree(tmp_path / "b/chunks", tmp_path / "a/chunks", dirs_exist_ok=True)
    for size, path in enumerate(sorted((tmp_path / "a/chunks").iterdir())[::3]):
        path.write_bytes(path.read_bytes()[: 200 * size])
    assert not js.load(tmp_path / "a").estimates().duplicated(["mu", "replication"]).any()
    assert_same(study(tmp_path / "a"), study())


def test_a_chunk_from_another_seed_is_refused(tmp_path):
    study(tmp_path, replications=4)
    shutil.copytree(
        (other := study(seed=5)).folder / "chunks", tmp_path / "chunks", dirs_exist_ok=True
    )
    with pytest.raises(js.DataError, match="another seed"):
        js.load(tmp_path).estimates()
    assert other.complete


def test_a_flipped_bit_is_reported(tmp_path):
    value = study(tmp_path).estimates()["estimate"][0].tobytes()
    (path,) = (path for path in tmp_path.glob("chunks/*") if value in path.read_bytes())
    path.write_bytes(path.read_bytes().replace(value, bytes([value[0] ^ 1]) + value[1:], 1))
    with pytest.raises(js.DataError, match=path.name):
        js.load(tmp_path).estimates()


def test_a_lost_shard_shows_in_the_counts(tmp_path):
    for shard in ("1/4", "2/4", "4/4"):
        found = study(tmp_path, shard=shard)
    assert not found.complete
    assert found.performance()[["planned", "attempted"]].values.tolist() == [[40, 30]] * 2
    assert study(tmp_path, shard="3/4").complete


def test_a_time_limit_leaves_the_rest_for_later(tmp_path):
    early = study(tmp_path, time_limit=0)
    assert early.cut_short
    assert early.performance()["attempted"].tolist() == [0, 0]
    assert "UNFINISHED" in str(early)
    assert not study(tmp_path, time_limit=1000).cut_short


def wider(key, n, mu):
    return {"y": mu + 1.001 * jax.random.normal(key, (n,))}, {"mean": mu}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed 0, not 1"),
        ({"design": wider}, "design: the column 'y'"),
        ({"design": wider, "grid": {"n": 11, "mu": 2.0}}, "design: the column 'y'"),
        ({"design": lambda key, n, mu: (normal(key, n, mu)[0], {"mean": 0})}, "truth 'mean'"),
        ({"estimators": {"mean": median}}, "'mean': the estimate of 'mean' has changed"),
        ({"estimators": {"mean": js.Method(mean, record="mean")}}, "record"),
        ({"common": ["mu"]}, "common"),
        ({"grid": {"n": 10, "mu": 0}}, "float values for the factor 'mu'"),
        ({"grid": {"n": 10}}, "other factors"),
    ],
)
def test_a_change_is_refused_by_name(changes, message, tmp_path):
    study(tmp_path, replications=4)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(js.ModelError, match=message):
        study(tmp_path, **changes)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize("python", [False, True])
def test_a_change_in_any_one_cell_is_seen(python, tmp_path):
    def run(sizes, design_shift=0, answer_shift=0):
        def design(key, n, mu):
            columns, truth = normal(key, n, mu)
            return {"y": columns["y"] + design_shift * (mu == 17)}, truth

        def estimator(data, n, mu):
            return {"mean": data["y"].mean() + answer_shift * (n == 4) * (mu == 17)}

        estimators = {"mean": js.Method(estimator, python=python)}
        grid = {"n": sizes, "mu": np.arange(20.0)}
        return study(tmp_path, design, grid=grid, estimators=estimators, replications=4)

    run([3])
    run([3, 4, 5])
    with pytest.raises(js.ModelError, match=r"design: .* at n=3, mu=17"):
        run([3], design_shift=1)
    with pytest.raises(js.ModelError, match="'mean' has changed at n=4, mu=17"):
        run([3], answer_shift=1)


def test_slow_python_beside_a_fast_function_is_stored_in_small_chunks(tmp_path, monkeypatch):
    monkeypatch.undo()
    estimators = {"fast": mean, "slow": js.Method(mean, python=True)}
    study(tmp_path, estimators=estimators, replications=500)
    assert min(len(pd.read_parquet(path)) for path in tmp_path.glob("chunks/*")) <= 8


def test_chunks_grow_to_their_time_though_the_first_waited_for_the_compiler(monkeypatch):
    monkeypatch.undo()
    backlog = schedule.Backlog(("mean",), deque([Segment((), 0, 10**5)]), 10**5, batch=1)
    for wait in (30, 0, 0, 0, 0):
        chunk = backlog.cut(seconds=2, workers=1)
        size = size_of(chunk.segments)
        backlog.learn(chunk, Finished([], wait + 0.01 * size, 1))
    assert size == pytest.approx(200, abs=1)


def test_a_changed_setting_is_refused_by_name(tmp_path):
    def register(**settings):
        estimators = {"model": strata(**settings)}
        study(tmp_path, noncompliant, grid={"n": 50}, estimators=estimators, time_limit=0)

    register(link="logit")
    register(link="logit", finite_sample=False)
    with pytest.raises(js.ModelError, match="`link` was 'logit' and is now the default"):
        register()


def test_an_empty_setting_differs_from_the_default():
    outcomes = js.Gaussian("y ~ x"), js.Gaussian("y ~ x", slopes=[])
    usual, empty = (js.Method(js.PrincipalStrata(strata().strata, one)) for one in outcomes)
    assert usual.settings() != empty.settings()


def test_rewritten_code_that_does_the_same_is_accepted(tmp_path):
    def with_a_new_column(key, n, mu):
        columns, truth = normal(key, n, mu)
        return columns | {"square": columns["y"] ** 2}, truth

    study(tmp_path, replications=5)
    assert study(tmp_path, with_a_new_column, estimators={"mean": lambda d: mean(d)}).complete  # noqa: PLW0108


def test_an_unseeded_python_function_can_resume(tmp_path):
    generator = np.random.default_rng(0)
    estimators = {"noise": js.Method(lambda frame: {"mean": generator.random()}, python=True)}
    study(tmp_path, estimators=estimators, replications=5)
    with pytest.warns(UserWarning, match="rng"):
        assert study(tmp_path, estimators=estimators).complete


def test_measures_do_not_depend_on_how_many_cells_are_read_at_once(monkeypatch):
    found = study(estimators={"mean": mean, "median": median})
    together = found.performance(reference="mean")
    monkeypatch.setattr(view, "_ROWS_AT_ONCE", 1)
    assert_frame_equal(found.performance(reference="mean"), together)
    alone = found.performance(reference="mean", estimators="median", where={"mu": 0.5})
    assert_frame_equal(alone, together.iloc[3:].reset_index(drop=True))
    for kind in ("lollipop", "nested-loop", "zip", "histogram"):
        assert found.plot(kind).axes


def test_format_1_opens_and_grows_with_the_same_random_numbers(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "study")
    stored = js.load(folder)
    assert stored.complete
    assert_same(stored, study(replications=5))
    assert stored.data(4, {"mu": 0.5}, normal)["y"].mean() == pytest.approx(
        stored.estimates()["estimate"].iloc[-1]
    )
    assert_same(study(folder), study())

    manifest = json.loads((folder / "_manifest.json").read_text())
    (folder / "_manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(js.DataError, match="Upgrade"):
        js.load(folder)
