"""Check each estimator's answer on a GPU, then time it by replications and by chains.

Everything compiles first, side by side. Each row is printed as soon as it is measured.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from bench.gpu import work
from bench.peers import numpyro_nuts
from bench.peers.problem import Problem
from bench.throughput import Run, figure
from jaxstrat.engine.compiler import cores


class Sizes(NamedTuple):
    models: list[str]
    replications: dict[str, tuple[int, ...]]  # on two cores, then each size on the GPU
    chains: tuple[int, ...]
    draws: int  # of each of NumPyro's chains


FULL = Sizes(
    list(work.MODELS),
    {
        "mean": (10**6, 10**7),
        "heckman-ml": (2048, 1024, 65_536),
        "strata-ml": (512, 1024, 32_768),
        "strata-auto": (64, 8192),
    },
    (64, 1024, 4096),
    500,
)
SMALL = Sizes(["heckman-two-step"], {"mean": (100, 100)}, (8,), 100)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*titles):
    print()
    row(*titles)
    print(f"|---|{'--:|' * (len(titles) - 1)}")


def two_cores():
    """A process that sees no GPU."""
    os.environ["JAX_PLATFORMS"] = "cpu"  # too late for this process, whose backend is up
    pinned = {}
    if hasattr(os, "sched_setaffinity"):
        chosen = sorted(os.sched_getaffinity(0))[:2]
        pinned = {"initializer": os.sched_setaffinity, "initargs": (0, chosen)}
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), **pinned)


def disagreement(ours, theirs):
    """The largest gap, its unit, and whether it is too large."""
    varies = theirs["se"] > 0
    ours, theirs = ours[varies], theirs[varies]
    gaps = (ours[["estimate", "se"]] - theirs[["estimate", "se"]]).abs().max(axis=1, skipna=False)
    if "ess" not in ours:
        gap = np.max((gaps / theirs["se"]).to_numpy())
        return f"{gap:.0e} standard errors", gap < 1e-3
    errors = np.sqrt(sum(one["se"] ** 2 / one["ess"] for one in (ours, theirs)))
    gap = np.max((gaps / errors).to_numpy())
    return f"{gap:.1f} Monte Carlo errors", gap < 5


def answers(sizes, cpu):
    header("Estimator", "Largest gap", "Two cores, ms", "Device, ms")
    for name in sizes.models:
        theirs, their_seconds = cpu.submit(work.answer, name).result()
        ours, seconds = work.answer(name)
        gap, agrees = disagreement(ours, theirs)
        row(name, gap, figure(1e3 * their_seconds), figure(1e3 * seconds))
        if not agrees:
            raise SystemExit(f"The answers of {name} differ.")


def replications(sizes, cpu):
    header("Study", "Replications", "Two cores, a second", "Device", "ratio", "Median gap, SE")
    for name, (few, *counts) in sizes.replications.items():
        theirs, baseline = cpu.submit(work.study, name, few).result()
        for count in counts:
            ours, rate = work.study(name, count)
            gap = np.nanmedian(np.abs(ours["estimate"] - theirs["estimate"]) / theirs["se"])
            row(name, f"{count:,}", *map(figure, (baseline, rate, rate / baseline)), f"{gap:.0e}")
            if not gap < (0.1 if name.endswith("auto") else 1e-3):
                raise SystemExit(f"The replications of {name} differ.")


def sample(count):
    """A fit by so many chains, each of which is asked for an ESS of about 250."""
    fit, seconds = work.timed(
        work.TRIAL.model().fit,
        work.TRIAL.table(),
        chains=count,
        ess=min(250 * count, 1_000_000),
        progress=False,
    )
    if not fit.converged:
        raise SystemExit(f"{count} chains: {fit.failure}")
    return fit, seconds


def compile_chains(count, draws):
    """NumPyro's runs with a diagonal and a dense metric."""
    problem = Problem(work.TRIAL, sample(count)[0])
    runs = [numpyro_nuts.compile_run(problem, dense, 200, draws, count) for dense in (False, True)]
    return problem, runs


def chains(compiled):
    header("Chains", "NumPyro, ESS/s", "`auto`, ESS/s", "ratio")
    for count, (problem, runs) in compiled.items():
        fit, seconds = sample(count)
        timings = [work.timed(run) for run in runs]
        with ThreadPoolExecutor(3) as pool:
            draws = [{name: fit.draws(name) for name in problem.names}]
            draws += [numpyro_nuts.named(problem, values, count) for values, _ in timings]
            ours, *peers = pool.map(Run.of, draws, [seconds, *(spent for _, spent in timings)])
        theirs = max(peers, key=lambda run: run.rate)
        row(f"{count:,}", *map(figure, (theirs.rate, ours.rate, ours.rate / theirs.rate)))
        if (gap := ours.disagreement(theirs)) > 5:
            raise SystemExit(f"With {count} chains, means differ by {gap:.1f} Monte Carlo errors.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="sizes for a machine without a GPU")
    sizes = SMALL if parser.parse_args().small else FULL
    print(f"Device: {jax.devices()[0].device_kind}; jax {jax.__version__}", flush=True)
    with two_cores() as cpu, ThreadPoolExecutor(cores()) as pool:
        peers = pool.map(partial(compile_chains, draws=sizes.draws), sizes.chains)
        first = [one.submit(work.answer, name) for one in (cpu, pool) for name in sizes.models]
        for name, (few, *counts) in sizes.replications.items():
            first += [cpu.submit(work.study, name, few)]
            first += [pool.submit(work.compile_study, name, count) for count in counts]
        compiled = dict(zip(sizes.chains, peers, strict=True))
        for future in first:
            future.result()
        answers(sizes, cpu)
        replications(sizes, cpu)
    chains(compiled)


if __name__ == "__main__":
    main()
