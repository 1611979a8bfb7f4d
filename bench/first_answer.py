"""Seconds from starting Python to a summary: `python -m bench.first_answer`."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from bench import case as cases
from bench.peers.problem import Problem

ROUNDS = 3
NAMES = (
    "jaxstrat, empty cache",
    "jaxstrat, cached",
    "NumPyro, default settings",
    "NumPyro, four CPU devices and no progress bar",
)
OURS = """
import jaxstrat as js
model = js.PrincipalStrata(
    js.noncompliance("z", "d"), js.Gaussian({formula!r}), exclusion=["never", "always"]
)
fit = model.fit(js.read_table({path!r}))
assert fit.converged
print(*fit.summary().loc["share[complier]", ["estimate", "se"]])
"""
# The peer is handed a prepared design and a start, and is not asked for diagnostics.
NUMPYRO = """
import pickle, numpyro
numpyro.set_host_device_count({devices})
import jax
from numpyro.infer import MCMC
from bench.peers.numpyro_nuts import kernel
nuts = kernel(pickle.load(open({path!r}, "rb")))
mcmc = MCMC(nuts, num_warmup=500, num_samples=500, num_chains=4, progress_bar={bar})
mcmc.run(jax.random.key(0))
share = jax.device_get(mcmc.get_samples()["shares"])[:, 1]
print(share.mean(), share.std())
"""


def timed(script, cache=""):
    """The seconds, and the compliers' share with its sd."""
    environment, began = os.environ | {"JAXSTRAT_CACHE": cache}, time.perf_counter()
    output = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, check=True
    ).stdout
    return time.perf_counter() - began, *map(float, output.split())


def plain_data(problem):
    """What the peer's model reads, in classes that do not make it import jaxstrat."""

    def plain(record):
        return SimpleNamespace(**record._asdict())

    return SimpleNamespace(
        model=problem.model,
        start=problem.start,
        intercept=problem.intercept,
        case=SimpleNamespace(**vars(problem.case)),
        prior=plain(problem.prior),
        groups=list(map(plain, problem.groups)),
        everyone=plain(problem.everyone),
    )


def main():
    (case,) = cases.named(["usual_trial"])
    with tempfile.TemporaryDirectory() as folder:
        table, prepared = Path(folder, "trial.csv"), Path(folder, "trial.pickle")
        case.table().to_csv(table, index=False)
        problem = Problem(case, case.model("ml").fit(case.table()))
        prepared.write_bytes(pickle.dumps(plain_data(problem)))
        ours = OURS.format(formula=case.model().outcome.formula, path=str(table))
        usual, tuned = (
            NUMPYRO.format(path=str(prepared), devices=devices, bar=devices == 1)
            for devices in (1, 4)
        )
        rounds = [
            [timed(ours, cache), timed(ours, cache), timed(usual), timed(tuned)]
            for cache in (tempfile.mkdtemp(dir=folder) for _ in range(ROUNDS))
        ]
    seconds, shares, errors = np.median(rounds, 0).T
    if np.ptp(shares) > 0.2 * errors[0]:
        raise SystemExit(f"The answers differ: {shares}")
    print("| Run | Seconds |\n|---|--:|")
    for name, median in zip(NAMES, seconds, strict=True):
        print(f"| {name} | {median:.1f} |")


if __name__ == "__main__":
    main()
