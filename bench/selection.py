"""CPU time for a Heckman fit, beside sampleSelection: `python -m bench.selection`."""

import os
import time
from dataclasses import replace

import numpy as np
import pandas as pd

import jaxstrat as js
from bench.peers import sample_selection

ROUNDS = 3
# Rows, covariates of the outcome, tables in a call, and tables given to the peer.
CASES = [
    (1000, 2, 512, 64),
    (200, 2, 512, 64),
    (1000, 2, 1, 1),
    (5000, 10, 32, 8),
    (100_000, 2, 1, 1),
]


def table(rows, covariates, seed):
    """Synthetic, with a rho of -0.5 and one excluded covariate."""
    generator = np.random.default_rng([rows, seed])
    x, (z, first, second) = (
        generator.normal(size=(covariates, rows)),
        generator.normal(size=(3, rows)),
    )
    index = x.sum(0) / np.sqrt(covariates)
    q = 1 * (0.3 + 0.8 * index + 0.5 * z + first > 0)
    y = np.where(q, 12.5 + 1.5 * index - 0.5 * first + np.sqrt(0.75) * second, np.nan)
    return pd.DataFrame({"y": y, "q": q, "z": z} | {f"x{k}": x[k] for k in range(covariates)})


def ours(model, tables):
    began = time.process_time()
    fits = model.fit_many(tables, progress=False)
    seconds = time.process_time() - began
    return np.array([fit.modes["loglik"].max() for fit in fits]), seconds


def main():
    if reason := sample_selection.absent():
        raise SystemExit(f"Skipped: {reason}.")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("| Rows | Covariates | Tables | sampleSelection | Default | ratio | One start | ratio |")
    print("|" + "--:|" * 8)
    for rows, covariates, count, shared in CASES:
        terms = " + ".join(f"x{k}" for k in range(covariates))
        default = js.Heckman(f"y ~ {terms}", f"q ~ {terms} + z")
        tables = [table(rows, covariates, seed) for seed in range(count)]
        runs = [
            (sample_selection.fit, default, tables[:shared]),
            (ours, default, tables),
            (ours, replace(default, search=False), tables),
        ]
        # The first round compiles. Taking turns shares out the machine's slow spells.
        rounds = [[run(*arguments) for run, *arguments in runs] for _ in range(1 + ROUNDS)]
        theirs, searched, started = (loglik[:shared] for loglik, _ in rounds[0])
        if np.median(np.abs(started - theirs)) > 1e-4 or np.any(searched < theirs - 1):
            raise SystemExit(f"The answers differ at {rows:,} rows.")
        peer, *own = np.median([[1e3 * s / len(fits) for fits, s in one] for one in rounds[1:]], 0)
        cells = " | ".join(f"{ms:.2f} | {peer / ms:.1f}" for ms in own)
        print(f"| {rows:,} | {covariates} | {count} | {peer:,.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
