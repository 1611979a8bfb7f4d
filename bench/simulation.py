"""Monte Carlo studies, beside loops over SciPy and NumPyro: `python -m bench.simulation`."""

import argparse
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest import mock

import jax
import numpy as np

from bench import studies
from bench.peers import numpyro_nuts, scipy_loop
from bench.peers.problem import Problem
from jaxstrat.engine import compiler

ROUNDS = 3  # in which jaxstrat and the peer take turns, to share out the machine's slow spells
PEER_TABLES = 32


def on_cores(count, function, *arguments):
    """Call a function in a fresh process that may use so many cores."""
    pinned = {"initializer": os.sched_setaffinity}
    pinned["initargs"] = 0, sorted(os.sched_getaffinity(0))[:count]
    with ProcessPoolExecutor(1, get_context("spawn"), **pinned) as process:
        return process.submit(function, *arguments).result()


def cpu_seconds(calls):
    began = time.process_time()
    results = [call() for call in calls]
    return results, (time.process_time() - began) / len(calls)


def beside_scipy(name, peer, rows, seed):
    count, model = min(512, 1_000_000 // rows), studies.STUDIES[name][2].estimator
    study = studies.run(name, count, seed, n=rows).study
    ours = study.estimates().dropna(subset="truth")["estimate"].to_numpy()[:PEER_TABLES]
    fits = [peer(model, study.data(number)) for number in range(PEER_TABLES)]
    theirs, _ = cpu_seconds(fits)
    if np.mean(np.abs(ours - theirs) < 1e-3) < 0.9:
        raise SystemExit(f"The answers of {name} differ.")
    rounds = [
        (cpu_seconds(fits)[1], studies.run(name, count, seed, n=rows).cpu_seconds / count)
        for _ in range(ROUNDS)
    ]
    slow, fast = 1e3 * np.median(rounds, 0)
    print(f"| {name} | {rows:,} | {slow:.2f} | {fast:.2f} | {slow / fast:.1f} |", flush=True)


def maximum_likelihood():
    print("| Estimator | Rows | SciPy, ms | jaxstrat, ms | ratio |\n|---|--:|--:|--:|--:|")
    peers = {"heckman-one-start": scipy_loop.heckman}
    peers |= dict.fromkeys(("strata-ml", "four-strata-ml"), scipy_loop.strata)
    for seed, rows in enumerate((1000, 300, 6000), 1):
        for name, peer in peers.items():
            on_cores(1, beside_scipy, name, peer, rows, seed)


def beside_numpyro():
    """The peer draws for long enough to match the ESS that jaxstrat's stopping rule gives."""
    from bench.throughput import Run

    count, model = 128, studies.TRIAL.model()
    study = studies.run("strata-auto", count).study
    tables = [study.data(number) for number in range(PEER_TABLES // 4)]
    fits = model.fit_many(tables)
    problems = [Problem(studies.TRIAL, *pair) for pair in zip(fits, tables, strict=True)]
    ours = [Run.of({name: fit.draws(name) for name in problems[0].names}, 1) for fit in fits]
    ess = np.mean([run.rate for run in ours])

    def peer(dense, warmup, draws):
        calls = numpyro_nuts.compile_loop(problems, dense, warmup, draws)
        values, seconds = cpu_seconds(calls)
        runs = [Run.of(numpyro_nuts.named(*pair), 1) for pair in zip(problems, values, strict=True)]
        if max(map(Run.disagreement, ours, runs)) > 6:
            raise SystemExit("The posterior means differ.")
        reached = np.mean([run.rate for run in runs])
        print(f"{dense=}, {warmup=}, {draws=}: ESS {reached:,.0f} in {seconds:.2f} s", flush=True)
        return seconds / reached, (dense, warmup, int(draws * ess / reached)), calls, reached

    best = min(peer(dense, warmup, 2000)[:2] for dense in (False, True) for warmup in (200, 500))
    *_, calls, reached = peer(*best[1])
    rounds = [
        (cpu_seconds(calls)[1], studies.run("strata-auto", count).cpu_seconds / count)
        for _ in range(ROUNDS)
    ]
    slow, fast = 1e3 * np.median(rounds, 0)
    print(
        f"NumPyro: {slow:.0f} ms for an ESS of {reached:,.0f}; jaxstrat: {fast:.0f} ms for", end=" "
    )
    print(f"{ess:,.0f}; ratio {slow / reached * ess / fast:.1f}")


def bayesian():
    on_cores(1, beside_numpyro)
    print(studies.run("strata-auto", 2000).study)


def cheap():
    """Seconds in all and within compiled code or its compilation, and the peak in GB on Linux."""
    call, inside = compiler.Function.__call__, []

    def timed(function, *arguments):
        began = time.perf_counter()
        result = jax.block_until_ready(call(function, *arguments))
        inside.append(time.perf_counter() - began)
        return result

    began = time.perf_counter()
    with mock.patch.object(compiler.Function, "__call__", timed):
        studies.run("mean", 10**6).study.performance()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return time.perf_counter() - began, sum(inside), peak


def million():
    total, inside, peak = on_cores(1, cheap)
    print(f"A million: {total:.1f} s, {total - inside:.1f} s outside compiled code, {peak:.1f} GB")


def rate(name, count):
    studies.run(name, 64)
    return count / studies.run(name, count).seconds


def cores():
    print("| Study | One core, a second | Two | ratio |\n|---|--:|--:|--:|")
    counts = {"mean": 6 * 10**6, "heckman-ml": 2048, "strata-ml": 1024, "strata-auto": 48}
    for name, count in counts.items():
        rounds = [[on_cores(k, rate, name, count) for k in (1, 2)] for _ in range(ROUNDS)]
        one, two = np.median(rounds, 0)
        print(f"| {name} | {one:,.1f} | {two:,.1f} | {two / one:.2f} |", flush=True)


def paper():
    command = [
        sys.executable,
        "-c",
        "from jaxstrat.cli import app; app()",
        "reproduce",
        "mealli-pacini",
    ]
    began = time.perf_counter()
    subprocess.run(
        command, env=os.environ | {"JAXSTRAT_CACHE": "off"}, check=True, capture_output=True
    )
    print(f"Mealli and Pacini's study, with no cache: {time.perf_counter() - began:.0f} s")


def main():
    parts = {one.__name__: one for one in (paper, maximum_likelihood, bayesian, million, cores)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
