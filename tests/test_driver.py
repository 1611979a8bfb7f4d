"""Batches, devices, interruption, compilation and the cache."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections import OrderedDict
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import jaxstrat as js
from jaxstrat.data.table import Table
from jaxstrat.engine import cache, compiler, driver, progress, sizing
from synthetic import count_model, everything, lowered, trial, usual_model


@pytest.fixture
def batch_sizes(monkeypatch):
    """Make batches as wide as on a GPU, and record how many tables each holds."""
    sizes, stack = [], driver._stack
    monkeypatch.setattr(sizing, "_CPU_WIDTH", 2**24)
    monkeypatch.setattr(driver, "cores", lambda: 1)
    monkeypatch.setattr(
        driver, "_stack", lambda jobs, own, shape: sizes.append(len(own)) or stack(jobs, own, shape)
    )
    return sizes


def test_a_batch_of_samplers_gives_each_table_its_own_answer(batch_sizes):
    """Heavy counts mean float64, in which a batch's rounding flips no acceptance."""
    counts = [
        [740, 1140, 340, 2380, 1200, 963],
        [30, 40, 2000, 2000, 2, 3],
        [74, 11514, 34, 2385, 0, 9663],
        [1, 5000, 2, 2000, 1, 400],
    ]
    tables = [js.datasets.vitamin_a().assign(n=n) for n in counts]
    together = count_model().fit_many(tables, counts="n", seed=3)
    assert batch_sizes == [4]
    assert len({fit.draws("share[never]").shape for fit in together}) > 1
    for table, fit in zip(tables, together, strict=True):
        alone = count_model().fit(table, counts="n", seed=3)
        assert fit.draws("effect[complier]") == approx(alone.draws("effect[complier]"), abs=1e-4)


def test_a_batch_of_maximisations_gives_each_table_its_own_answer(batch_sizes):
    tables = [trial(rows, seed) for seed, rows in enumerate([520, 640, 600, 555, 610, 200])]
    tables[1].loc[tables[1].d < tables[1].z, "y"] = 0.0  # a collapsed scale, which climbs for long
    model = usual_model(method="ml")
    together = model.fit_many(tables)
    assert batch_sizes == [4, 1, 1]
    for table, fit in zip(tables, together, strict=True):
        alone = model.fit(table)
        assert fit.failure == alone.failure
        if fit.converged:
            pd.testing.assert_frame_equal(everything(fit), everything(alone), rtol=1e-5, atol=1e-7)
    assert sum(fit.converged for fit in together) >= 5


def test_wide_models_in_batches_on_two_threads_do_not_hang():
    script = """
import faulthandler
faulthandler.dump_traceback_later(300, exit=True)
names, normal = [f"x{k}" for k in range(15)], np.random.default_rng(1).normal
tables = [trial(400, seed).assign(**{x: normal(size=400) for x in names}) for seed in range(20)]
print(len(usual_model("y ~ " + " + ".join(names), "ml").fit_many(tables)))
"""
    assert in_new_process(script) == "20\n"


def test_a_bad_table_in_a_batch_is_named():
    with pytest.raises(js.DataError, match=r"tables\[1\].*'age'"):
        usual_model().fit_many([trial(), trial().drop(columns="age")])


def test_the_seed_fixes_the_draws_and_all_its_bits_count():
    first, again, other = (
        usual_model().fit(trial(), seed=seed).draws("effect[complier]")[:, :50]
        for seed in (5, 5, 5 + 2**32)
    )
    assert (first == again).all()
    assert not (first == other).any()


def test_nothing_compiles_for_a_new_seed_or_a_similar_table(monkeypatch):
    usual_model().fit(trial(600))
    monkeypatch.setenv("JAXSTRAT_CACHE", "off")
    monkeypatch.setattr(jax.stages.Lowered, "compile", None)
    assert usual_model().fit(trial(630, seed=4), seed=9).converged


def in_new_process(script, **environment):
    prelude = "from synthetic import *\nimport jax\n"
    return subprocess.run(
        [sys.executable, "-c", prelude + script],
        env=os.environ | environment,
        cwd=Path(__file__).parent,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    ).stdout


def test_a_new_process_compiles_nothing_and_a_damaged_cache_is_mended(tmp_path):
    fit = "print(usual_model(method='ml').fit(trial()).loglik)"
    first = in_new_process(fit, JAXSTRAT_CACHE=str(tmp_path))
    forbidden = f"jax.stages.Lowered.compile = None\n{fit}"
    assert in_new_process(forbidden, JAXSTRAT_CACHE=str(tmp_path)) == first
    for path in (tmp_path / "compiled").iterdir():
        path.write_bytes(path.read_bytes()[:1000])
    assert in_new_process(fit, JAXSTRAT_CACHE=str(tmp_path)) == first


def test_a_cache_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSTRAT_CACHE", str(tmp_path))
    cache.folder().chmod(0o777)
    assert cache.folder() is None


def test_two_devices_give_the_answer_of_one():
    script = """
assert jax.device_count() == 2
model = usual_model(method="ml")
for fit in [model.fit(trial(3000)), *model.fit_many([trial(3000)] * 2)]:
    print(fit.summary().loc["effect[complier]", "estimate"])
print(usual_model().fit(trial(3000), seed=1).summary().loc["effect[complier]", "estimate"])
"""
    *maxima, mean = map(float, in_new_process(script, JAX_NUM_CPU_DEVICES="2").split())
    alone = usual_model(method="ml").fit(trial(3000)).summary().loc["effect[complier]"]
    assert maxima == approx([alone["estimate"]] * 3, abs=1e-6)
    assert mean == approx(alone["estimate"], abs=0.2 * alone["se"])


def test_ctrl_c_stops_the_workers_and_the_bar_goes_to_standard_error(monkeypatch, capsys, request):
    # A job that a shell starts in the background ignores Ctrl-C.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    report, chunks = progress.Meter.report, []

    def interrupting(meter, label, *rest):
        report(meter, label, *rest)
        chunks.append(label)
        if chunks.count("Sampling") == 100:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(progress.Meter, "report", interrupting)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(KeyboardInterrupt):
        usual_model().fit(trial(), ess=200_000, chains=2)
    assert chunks.count("Sampling") < 1000  # of about 3,000
    printed = capsys.readouterr()
    assert "Sampling" in printed.err
    assert not printed.out


@pytest.mark.usefixtures("float64")
def test_products_keep_full_precision_and_nothing_calls_the_host():
    plan, data = lowered(usual_model(method="gibbs"), trial())
    search, sampler = plan.program.stages
    key = np.zeros(2, np.uint32)

    def chunk(data):
        state = sampler.init(key, data, search.finish(search.init(key, data, None), data))
        return sampler.advance(state, sampler.work(state.lanes, state.shared, data), data)

    text = jax.jit(chunk).lower(data).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in text


@pytest.mark.usefixtures("float64")
def test_a_plan_builds_and_checks_its_arrays_inside_jit():
    model = usual_model("y ~ log(age) + site", ordering="always > never")
    plan, expected = lowered(model, trial())
    sample = model.read(Table(trial()))

    @jax.jit
    def build(columns, weight):
        failures = []
        data = plan.arrays(columns, weight, lambda bad, *_: failures.append(bad.any()))
        return data, jax.numpy.array(failures).any()

    data, failed = build(sample.columns, sample.weight)
    assert not failed
    for found, wanted in zip(jax.tree.leaves(data), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-6)
    assert build(sample.columns | {"age": -sample.columns["age"]}, sample.weight)[1]


def test_older_code_makes_way_when_memory_maps_run_short(monkeypatch):
    monkeypatch.setattr(compiler, "_compiled", OrderedDict.fromkeys(range(20)))
    monkeypatch.setattr(compiler, "_memory_maps", lambda: 60_000)
    assert compiler.remembered("e", lambda: "code") == "code"
    assert list(compiler._compiled) == [*range(8, 20), "e"]
