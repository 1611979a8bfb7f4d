"""The models of Licari (2019) on synthetic data, beside NumPyro: `python -m bench.thesis`.

first: seconds for a default fit in a fresh process, with no disk cache.
seeds: whether five default fits agree within Monte Carlo error.
speed: smallest bulk ESS per CPU second, over population estimands and parameters, without
    compilation; for `auto` and for NUTS with each metric.
thesis-priors: the same with the thesis's own priors, and a larger budget.
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from dataclasses import replace
from itertools import combinations

import arviz
import numpy as np

import jaxstrat as js
from bench.peers.licari import nuts
from bench.peers.licari.enrolment import Enrolment
from bench.peers.licari.risk_communication import Concern, Ranking
from bench.throughput import Run
from examples import enrolment, risk_communication

# The example, its function that builds the model, the table's, and the peer.
MODELS = {
    "enrolment": (enrolment, "model", "ofa", Enrolment),
    "concern": (risk_communication, "concern_model", "livorno", Concern),
    "ranking": (risk_communication, "ranking_model", "livorno", Ranking),
}
FRESH = """
import jaxstrat as js, {example} as example
print(example.{build}().fit(js.datasets.{table}(), seed=1).failure or "converged")
"""
MOST_ERRORS = 5  # for the largest of some thousand gaps between means


def say(text):
    print(f"  {text}", flush=True)


def model_and_table(name, thesis_priors=False):
    example, build, table, _ = MODELS[name]
    model = getattr(example, build)(priors=example.THESIS_PRIORS if thesis_priors else {})
    return model, getattr(js.datasets, table)()


def fitted(model, table, **options):
    began = time.process_time()
    fit = model.fit(table, progress=False, **options)
    seconds = time.process_time() - began
    with warnings.catch_warnings(action="ignore", category=js.ConvergenceWarning):  # see `verdict`
        draws = {name: fit.draws(name) for name in [*fit.summary().index, *fit.parameters().index]}
    return fit, Run.of(draws, seconds)


def worst_r_hat(run):
    """The largest of all, and of the estimands'. Both sides are judged by ArviZ."""
    r_hats = {name: float(arviz.rhat(x)) for name, x in run.draws.items()}
    estimands = [x for name, x in r_hats.items() if name.startswith(("share", "mean", "effect"))]
    return np.nanmax(list(r_hats.values())), np.nanmax(estimands)


def describe(label, run, note=""):
    """Print a run's figures, and give its largest R-hat."""
    (r_hat, of_estimands), slowest = worst_r_hat(run), min(run.ess, key=run.ess.get)
    say(
        f"{label}: {run.seconds:.1f} CPU s, R-hat {r_hat:.3f} (estimands {of_estimands:.3f}), "
        f"ESS {run.ess[slowest]:,.0f} for {slowest}, {run.rate:,.2f} a second{note}"
    )
    return r_hat


def verdict(fit):
    return "" if fit.converged else "; NOT CONVERGED"


def first(name, arguments):
    example, build, table, _ = MODELS[name]
    script = FRESH.format(example=example.__name__, build=build, table=table)
    environment, began = os.environ | {"JAXSTRAT_CACHE": "off"}, time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    say(f"{time.perf_counter() - began:.1f} s of wall time: {output.strip()}")


def seeds(name, arguments):
    runs, (model, table) = [], model_and_table(name)
    for seed in range(1, 6):
        fit, run = fitted(model, table, seed=seed, ess=arguments.ess)
        describe(f"seed {seed}" + " (with compilation)" * (seed == 1), run, verdict(fit))
        runs.append(run)
    gap = max(one.disagreement(other) for one, other in combinations(runs, 2))
    outcome = "they agree" if gap <= MOST_ERRORS else "THEY DIFFER"
    say(f"{outcome}: the largest gap between means is {gap:.1f} Monte Carlo errors")


def speed(name, arguments, thesis_priors=False):
    model, table = model_and_table(name, thesis_priors)
    model = replace(model, finite_sample=False)  # the peer imputes nothing
    options = {"ess": arguments.ess} | ({"max_draws": arguments.max_draws} if thesis_priors else {})
    # A whole fit, since a shorter one might not compile the later phases.
    model.fit(table, seed=1, progress=False, **options)
    fit, ours = fitted(model, table, seed=1, **options)
    describe("auto", ours, verdict(fit))
    sampler = nuts.Sampler(MODELS[name][-1](table), thesis_priors)
    seconds, settled = arguments.cap or ours.seconds, []
    for metric in arguments.metrics:
        draws, spent = sampler.sample(metric, seconds)
        if draws.shape[1] < 4:
            say(f"NumPyro, {metric}: still warming up after {spent:.1f} CPU s")
            continue
        named = sampler.named(draws)
        theirs = Run.of({name: named[name] for name in ours.draws}, spent)
        if describe(f"NumPyro, {metric}", theirs) <= 1.05:
            settled.append(theirs)
    compare(ours if fit.converged else None, settled)


def compare(ours, settled):
    if not settled:
        say("no ratio: NumPyro's R-hat is above 1.05 in this time")
    elif ours is None:
        say("no ratio: auto did not converge")
    elif (gap := max(map(ours.disagreement, settled))) > MOST_ERRORS:
        say(f"no ratio: THE ANSWERS DIFFER by {gap:.1f} Monte Carlo errors")
    else:
        ratio = ours.rate / max(run.rate for run in settled)
        say(f"ratio to NumPyro's best {ratio:.2f}; means agree within {gap:.1f} Monte Carlo errors")


PARTS = {
    "first": first,
    "seeds": seeds,
    "speed": speed,
    "thesis-priors": lambda name, arguments: speed(name, arguments, thesis_priors=True),
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for option, choices in (("--parts", PARTS), ("--models", MODELS), ("--metrics", nuts.METRICS)):
        parser.add_argument(option, nargs="+", choices=list(choices), default=list(choices))
    parser.add_argument("--ess", type=int, default=1000, help="what jaxstrat is asked for")
    parser.add_argument("--cap", type=float, help="CPU seconds for each metric; default as auto's")
    parser.add_argument("--max-draws", type=int, default=200_000, help="under the thesis's priors")
    arguments = parser.parse_args()
    for part in (part for part in PARTS if part in arguments.parts):
        # `first` may use every core. On one, no sampler is charged for idle threads.
        if part != "first" and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        for name in arguments.models:
            print(f"{name}, {part} (synthetic data)", flush=True)
            PARTS[part](name, arguments)


if __name__ == "__main__":
    main()
