"""Smallest bulk ESS per CPU second, beside the faster peer: `python -m bench.throughput`."""

import argparse
import os
import statistics
import sys
import time
from typing import NamedTuple

import arviz
import numpy as np

from bench import case as cases
from bench.peers import numpyro_nuts, stan
from bench.peers.problem import Problem

ESS = 10_000
METHODS = ("auto", "gibbs")


class Run(NamedTuple):
    draws: dict  # by name, shaped (chain, draw); constants are left out
    seconds: float
    ess: dict

    @classmethod
    def of(cls, draws, seconds):
        draws = {name: values for name, values in draws.items() if np.ptp(values) > 0}
        return cls(
            draws, seconds, {name: float(arviz.ess(x, method="bulk")) for name, x in draws.items()}
        )

    @property
    def rate(self):
        return min(self.ess.values()) / self.seconds

    def disagreement(self, other):
        """The largest gap between posterior means, in Monte Carlo standard errors."""
        return max(
            abs(x.mean() - other.draws[name].mean())
            / np.sqrt(x.var() / self.ess[name] + x.var() / other.ess[name])
            for name, x in self.draws.items()
        )


def run_ours(case, method):
    """The median of three seeds, or one run of a slow case. A first fit compiles."""
    model, table, runs = case.model(method), case.table(), []
    model.fit(table, ess=ESS, progress=False)
    while len(runs) < 3 and sum(run.seconds for run, _ in runs) < 15:
        began = time.process_time()
        fit = model.fit(table, seed=len(runs) + 1, ess=ESS, progress=False)
        seconds = time.process_time() - began
        if not fit.converged:
            raise SystemExit(f"{case.name}, {method}: {fit.failure}")
        names = [*fit.summary().index, *fit.parameters().index]
        runs.append((Run.of({name: fit.draws(name) for name in names}, seconds), fit))
    return sorted(runs, key=lambda pair: pair[0].rate)[(len(runs) - 1) // 2]


def run_peer(peer, problem):
    """The better of a diagonal and a dense metric. Long runs spread the cost of warm-up."""
    rows = len(problem.everyone.y)
    warmup, draws = (500, 5000) if rows <= 2000 else (300, 2000) if rows <= 5000 else (200, 1000)
    runs = [Run.of(*peer.sample(problem, dense, warmup, draws)) for dense in (False, True)]
    log(f"  {peer.NAME}: diagonal {runs[0].rate:,.1f}, dense {runs[1].rate:,.1f}")
    return max(runs, key=lambda run: run.rate)


def log(message):
    print(message, file=sys.stderr, flush=True)


def figure(number):
    return f"{number:,.0f}" if number >= 20 else f"{number:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="names of files in bench/cases; default all")
    parser.add_argument(
        "--fresh", type=int, nargs="+", metavar="SEED", help="random shapes instead"
    )
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):  # on one core, no sampler is charged for idle threads
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    chosen = map(cases.fresh, arguments.fresh) if arguments.fresh else cases.named(arguments.cases)
    peers = [peer for peer in (stan, numpyro_nuts) if not peer.absent()]
    if stan.absent():
        print(f"Stan is skipped: {stan.absent()}\n")

    header = ["Model", "Rows", "Covariates", *(peer.NAME for peer in peers)]
    header += [text for method in METHODS for text in (f"`{method}`", "ratio")]
    print(f"| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    ratios = {method: [] for method in METHODS}
    for case in chosen:
        log(case.name)
        ours = {method: run_ours(case, method) for method in METHODS}
        problem = Problem(case, ours["auto"][1])
        theirs = [run_peer(peer, problem) for peer in peers]
        gap = max(run.disagreement(other) for run, _ in ours.values() for other in theirs)
        if gap > 5:
            print(f"| {case} | the answers differ by {gap:.1f} Monte Carlo errors |", flush=True)
            continue
        cells = [figure(run.rate) for run in theirs]
        for method, (run, _) in ours.items():
            ratios[method].append(run.rate / max(other.rate for other in theirs))
            cells += [figure(run.rate), figure(ratios[method][-1])]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)
    if ratios["auto"]:
        means = (f" | {figure(statistics.geometric_mean(ratios[method]))}" for method in METHODS)
        print(f"| Geometric mean | | |{' |' * len(peers)}{' |'.join(means)} |")


if __name__ == "__main__":
    main()
