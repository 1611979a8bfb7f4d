"""Real processes: several devices, shards at once, a kill, and Dask on loopback."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import jaxstrat as js
from designs import mean, noncompliant, strata, study

TESTS = Path(__file__).parents[1]
MODELS = """dict(
    design=noncompliant, grid={"n": 200}, replications=45,
    estimators={"ml": strata(method="ml"), "sampler": strata()},
)"""


def start(code, **environment):
    script = f"from designs import *\n{code}"
    return subprocess.Popen([sys.executable, "-c", script], cwd=TESTS, env=os.environ | environment)


def wait_for_chunks(folder, count):
    deadline = time.monotonic() + 300
    while len(list(folder.glob("chunks/chunk-*"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def alone():
    return study(**eval(MODELS, {"noncompliant": noncompliant, "strata": strata}))


def assert_agrees(found, alone):
    """To rounding, and for a sampler to Monte Carlo error."""
    assert found.complete
    ours, theirs = (one.estimates(estimands="effect[complier]") for one in (found, alone))
    gaps = ((ours["estimate"] - theirs["estimate"]) / theirs["se"]).abs()
    assert gaps.count() == 90
    assert gaps[ours["estimator"] == "ml"].max() < 1e-4
    assert gaps.max() < 5 * (2 / 1000) ** 0.5


def test_three_devices_give_the_estimates_of_one(alone, tmp_path):
    code = f"assert jax.device_count() == 3\nstudy({str(tmp_path)!r}, **{MODELS})"
    assert start(code, JAX_NUM_CPU_DEVICES="3").wait(600) == 0
    assert_agrees(js.load(tmp_path), alone)


def test_shards_that_start_together(alone, tmp_path):
    shards = [start(f"study({str(tmp_path)!r}, shard='{k}/2', **{MODELS})") for k in (1, 2)]
    assert [shard.wait(600) for shard in shards] == [0, 0]
    assert_agrees(js.load(tmp_path), alone)


@pytest.mark.parametrize("event", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_resumes(event, tmp_path):
    listen = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    process = start(f"{listen}study({str(tmp_path)!r}, replications=10**9)")
    wait_for_chunks(tmp_path, 2)
    process.send_signal(event)
    assert process.wait(60) != 0
    kept = set(tmp_path.glob("chunks/chunk-*"))
    resumed, whole = (study(out, replications=100_000).estimates() for out in (tmp_path, None))
    assert kept < set(tmp_path.glob("chunks/chunk-*"))
    pd.testing.assert_frame_equal(resumed, whole, atol=1e-6)


def test_dask_survives_the_loss_of_a_worker(alone, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))

    def slowly(frame):
        time.sleep(0.01)
        return mean(frame) | {"process": os.getpid()}

    def kill_a_busy_worker():
        wait_for_chunks(tmp_path / "slow", 3)
        psutil.Process(processes[0]).kill()

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        LocalCluster(**options, dashboard_address=None, local_directory=tmp_path) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        settings = eval(MODELS, {"noncompliant": noncompliant, "strata": strata})
        assert_agrees(study(client=cluster.scheduler_address, **settings), alone)
        processes = list(client.run(os.getpid).values())
        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        estimators = {"mean": js.Method(slowly, python=True)}
        found = study(tmp_path / "slow", estimators=estimators, replications=500, client=client)
        killer.join()
        assert processes[0] not in client.run(os.getpid).values()

    used = set(found.estimates(estimands="process")["estimate"])
    assert processes[1] in used
    assert os.getpid() not in used
    expected = study(replications=500).estimates()["estimate"].tolist()
    assert found.estimates(estimands="mean")["estimate"].tolist() == pytest.approx(
        expected, abs=1e-6
    )
