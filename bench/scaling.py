"""Time and peak memory of a default fit as the rows grow: `python -m bench.scaling`."""

import multiprocessing
import resource
import time

from bench.case import Case


def measure(rows, method):
    """Seconds without compilation, and the whole process's peak in GB (on Linux)."""
    case = Case("scaling", "noncompliance", "normal", "probit", rows, covariates=10)
    model, table = case.model(method), case.table()
    model.fit(table, progress=False)
    began = time.perf_counter()
    fit = model.fit(table, seed=1, progress=False)
    seconds = time.perf_counter() - began
    effect = fit.summary().loc["effect[complier]"]
    if not (fit.converged and abs(effect["estimate"] - 0.5) < 4 * effect["se"]):
        raise RuntimeError(f"The true effect is 0.5:\n{fit}")
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main():
    print("| Method | Rows | Seconds | Peak memory, GB |\n|---|--:|--:|--:|")
    for method in ("auto", "ml"):
        for rows in (10_000, 100_000, 1_000_000):
            with multiprocessing.get_context("spawn").Pool(1) as process:
                seconds, memory = process.apply(measure, (rows, method))
            print(f"| `{method}` | {rows:,} | {seconds:.2f} | {memory:.1f} |", flush=True)


if __name__ == "__main__":
    main()
