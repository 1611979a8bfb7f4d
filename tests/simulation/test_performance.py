"""Performance measures against a literal computation, closed forms and repeated studies."""

import math
import statistics

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from jaxstrat.simulation.performance import COLUMNS, MEASURES, measure

pytestmark = pytest.mark.filterwarnings("error")

Z = stats.norm.ppf(0.975)


def results(estimate, se=1.0, truth=0.0, **columns):
    estimate = np.asarray(estimate, dtype=float)
    defaults = {
        "replication": np.arange(len(estimate)),
        "estimator": "a",
        "estimand": "effect",
        "target": "effect",
        "status": "ok",
        "estimate": estimate,
        "se": se,
        "lower": estimate - Z * se,
        "upper": estimate + Z * se,
        "truth": truth,
        "usable": True,
    }
    return pd.DataFrame(defaults | columns)


def study(*parts):
    rows = pd.concat(parts, ignore_index=True)
    return rows.astype(dict.fromkeys(["estimator", "estimand", "target", "status"], "category"))


def ragged_study(truth_of):
    """Shuffled rows with failures, and with standard errors and ends that are missing."""
    rng = np.random.default_rng(1)
    parts = []
    for n, rho, errors, weak in [(9, 0.5, "t", True), (9, 0.1, "t", False), (4, 0.5, "z", True)]:
        truth, shared = truth_of(rng), rng.normal(size=60)
        for estimator in "bac":
            estimate = np.nan_to_num(truth) + rho + shared + rng.normal(size=60)
            cell = {"n": n, "rho": rho, "errors": errors, "weak": weak}
            se = rng.uniform(0.5, 1.5, 60)
            parts.append(results(estimate, se, truth, estimator=estimator, **cell))
    rows = study(*parts).astype({"errors": "category"}).sample(frac=0.95, random_state=2)
    rows["usable"] = rng.random(len(rows)) > 0.1
    rows.loc[~rows["usable"], "estimate"] = 1e6
    for column in ("se", "lower", "upper"):
        rows.loc[rng.random(len(rows)) < 0.1, column] = np.nan
    return rows


def literal(rows, reference, null):
    """Table 6 of Morris, White and Crowther (2019) for one group, a row at a time."""
    used = [row for row in rows.itertuples() if row.usable]
    has_truth = any(not math.isnan(row.truth) for row in used)

    def errors_of(frame):
        every = {
            row.replication: row.estimate - (row.truth if has_truth else 0)
            for row in frame.itertuples()
            if row.usable
        }
        return {key: error for key, error in every.items() if not math.isnan(error)}

    def share(hits):
        p = statistics.mean(hits)
        return p, math.sqrt(p * (1 - p) / len(hits))

    own, other = errors_of(rows), errors_of(reference)
    errors, n = list(own.values()), len(own)
    bias, empirical = statistics.mean(errors), statistics.stdev(errors)
    mse = statistics.mean(error**2 for error in errors)
    variances = [row.se**2 for row in used if not math.isnan(row.se)]
    model, noise = math.sqrt(statistics.mean(variances)), statistics.variance(variances)
    bounded = [row for row in used if not math.isnan(row.lower + row.upper)]
    judged = [row for row in bounded if row.replication in own]
    a, b = zip(*[(other[key], own[key]) for key in own if key in other], strict=True)
    gain = statistics.variance(a) / statistics.variance(b)
    measures = {
        "empirical_se": (empirical, empirical / math.sqrt(2 * (n - 1))),
        "model_se": (model, math.sqrt(noise / (4 * len(variances) * model**2))),
        "se_error": (
            100 * (model / empirical - 1),
            (100 * model / empirical)
            * math.sqrt(noise / (4 * len(variances) * model**4) + 1 / (2 * (n - 1))),
        ),
        "bias_eliminated_coverage": share(
            [row.lower <= (row.truth if has_truth else 0) + bias <= row.upper for row in judged]
        ),
        "power": share([not row.lower <= null <= row.upper for row in bounded]),
        "relative_precision": (
            100 * (gain - 1),
            200 * gain * math.sqrt(max(1 - statistics.correlation(a, b) ** 2, 0) / (len(a) - 1)),
        ),
    }
    if has_truth:
        measures["bias"] = bias, empirical / math.sqrt(n)
        measures["mse"] = mse, math.sqrt(sum((e**2 - mse) ** 2 for e in errors) / (n * (n - 1)))
        measures["coverage"] = share([row.lower <= row.truth <= row.upper for row in judged])
    estimates = [row.estimate for row in used]
    quartiles = statistics.quantiles(estimates, method="inclusive")
    expected = dict(zip(("q1", "median", "q3"), quartiles, strict=True))
    expected |= {"attempted": len(rows), "usable": len(used), "intervals": len(bounded)}
    expected |= {"truth": rows["truth"][rows["usable"]].mean(), "mean": statistics.mean(estimates)}
    for name in MEASURES:
        expected[name], expected[f"{name}_mcse"] = measures.get(name, (math.nan, math.nan))
    return expected


TRUTHS = {
    "fixed": lambda rng: 2.0,
    "varying": lambda rng: rng.normal(2, 5, 60),
    "sometimes missing": lambda rng: np.where(rng.random(60) < 0.2, np.nan, 2.0),
    "absent": lambda rng: np.nan,
}


@pytest.mark.parametrize("truth", TRUTHS)
def test_every_column_matches_a_literal_computation(truth):
    rows, factors = ragged_study(TRUTHS[truth]), ["n", "rho", "errors", "weak"]
    table = measure(rows, factors, reference="a", null=0.5)
    keys = [*factors, "estimator", "estimand"]
    assert list(table.columns) == [*factors, *COLUMNS]
    assert table[keys].to_numpy().tolist() == rows[keys].drop_duplicates().to_numpy().tolist()
    for _, found in table.iterrows():
        cell = rows[(rows[factors] == found[factors]).all(axis=1)]
        own, reference = (cell[cell["estimator"] == name] for name in (found["estimator"], "a"))
        for column, value in literal(own, reference, 0.5).items():
            slack = 1e-6 if column == "relative_precision_mcse" else 1e-10
            assert found[column] == approx(value, abs=slack, nan_ok=True), column


def test_the_table_has_plain_columns_and_a_range_index():
    table = measure(ragged_study(TRUTHS["fixed"]), ["n", "rho", "errors", "weak"])
    assert isinstance(table.index, pd.RangeIndex)
    assert [table[name].dtype.kind for name in ("n", "rho", "weak", "usable")] == list("ifbi")
    assert not any(isinstance(dtype, pd.CategoricalDtype) for dtype in table.dtypes)
    assert list(table.columns[4:]) == list(COLUMNS[:-2])


def test_a_missing_value_of_a_factor_is_a_cell_of_its_own():
    rows = study(results([1, 2, 3, 4, 5], cut=[2.0, np.nan, 1.0, np.nan, 2.0]))
    table = measure(rows, ["cut"])
    assert table["cut"].tolist() == approx([2, np.nan, 1], nan_ok=True)
    assert table["attempted"].tolist() == [2, 2, 1]


def test_closed_forms_for_a_biased_normal_mean():
    draws = np.random.default_rng(3).normal(1.1, 1, (40_000, 25))
    whole = results(draws.mean(1), 0.25, 1.0, estimator="whole")
    part = results(draws[:, :10].mean(1), 0.25, 1.0, estimator="part")
    found = measure(study(whole, part), [], reference="part", null=0.6).iloc[0]
    law = stats.norm(1.1, 0.2)

    def within(point):
        return law.cdf(point + Z * 0.25) - law.cdf(point - Z * 0.25)

    expected = {
        "bias": 0.1,
        "empirical_se": 0.2,
        "model_se": 0.25,
        "se_error": 25,
        "mse": 0.05,
        "coverage": within(1.0),
        "bias_eliminated_coverage": within(1.1),
        "power": 1 - within(0.6),
        "relative_precision": 150,
    }
    for name, value in expected.items():
        assert found[name] == approx(value, abs=4 * found[f"{name}_mcse"]), name
    assert found[["q1", "median", "q3"]].tolist() == approx(law.ppf([0.25, 0.5, 0.75]), abs=0.005)


def test_each_mcse_is_the_spread_across_repeated_studies():
    studies, replications = 1500, 200
    rng = np.random.default_rng(4)
    size = studies * replications
    truth, shared = rng.normal(1, 0.5, size), rng.normal(size=size)
    keys = {"study": np.arange(size) // replications, "replication": np.arange(size) % replications}
    parts = [
        results(
            truth + 0.3 + shared + noise * rng.normal(size=size),
            np.sqrt(rng.chisquare(3, size) / 3),
            truth,
            estimator=name,
            usable=rng.random(size) > 0.1,
            **keys,
        )
        for name, noise in [("a", 0.8), ("b", 0.4)]
    ]
    table = measure(study(*parts), ["study"], reference="a").query("estimator == 'b'")
    for name in MEASURES:
        assert table[name].std() == approx(table[f"{name}_mcse"].mean(), rel=0.07), name


@pytest.mark.parametrize("truth", [0.0, np.nan])
def test_estimates_far_from_zero_lose_no_precision(truth):
    noise = (np.random.default_rng(5).normal(size=(2, 50_000)) + 1e9) - 1e9

    def shifted(by):
        parts = [results(noise[k] + by, truth=truth, estimator="ab"[k]) for k in range(2)]
        return measure(study(*parts), [], reference="a")

    near, far = shifted(0), shifted(1e9)
    assert (far["mean"] - 1e9).tolist() == approx(near["mean"].tolist(), abs=2e-7)
    for name in ("empirical_se", "se_error", "relative_precision", "relative_precision_mcse"):
        assert far[name].tolist() == approx(near[name].tolist(), rel=1e-9), name


def test_constants_are_exact_and_give_no_infinite_ratios():
    parts = results(np.full(1000, 0.1), 0.0, 0.1), results(np.arange(1000), estimator="b")
    found = measure(study(*parts), [], reference="b").iloc[0]
    assert found[["truth", "mean", "coverage"]].tolist() == [0.1, 0.1, 1]
    assert (found[["bias", "empirical_se", "model_se", "model_se_mcse"]] == 0).all()
    assert found[["se_error", "se_error_mcse", "relative_precision"]].isna().all()


def test_unbounded_intervals_count():
    rows = results([5, 5, 5], lower=[-np.inf, -np.inf, 1], upper=[np.inf, 6, np.inf])
    found = measure(study(rows), []).iloc[0]
    assert found[["intervals", "coverage", "power"]].tolist() == approx([3, 2 / 3, 1 / 3])


@pytest.mark.parametrize("reference", [None, "a", ("a", "effect")])
@pytest.mark.parametrize("factors", [[], ["n"]])
def test_no_rows_give_an_empty_table(factors, reference):
    rows = study(results([1, 2], n=5))
    table = measure(rows.iloc[:0], factors, reference=reference)
    assert table.empty
    assert list(table.columns) == list(measure(rows, factors, reference=reference).columns)


def test_groups_with_too_few_rows_give_nan():
    none = results([np.nan, 7], usable=False)
    one = results([3, 7], estimator="b", usable=[True, False])
    bare = results([1, 2], np.nan, np.nan, estimator="c")
    table = measure(study(none, one, bare), [], reference="b")
    counts = ["attempted", "usable", "intervals"]
    assert table[counts].to_numpy().tolist() == [[2, 0, 0], [2, 1, 1], [2, 2, 0]]
    assert table.loc[0, "truth":].isna().all()
    assert table.loc[1, ["bias", "median", "mse", "model_se"]].tolist() == [3, 3, 9, 1]
    assert table.loc[1, ["bias_mcse", "empirical_se", "relative_precision"]].isna().all()
    assert list(table.loc[2, "bias":].dropna().index) == ["empirical_se", "empirical_se_mcse"]
    assert measure(study(none), [], reference="a").loc[0, "truth":].isna().all()


@pytest.mark.parametrize(
    ("reference", "gains"),
    [
        ("a", [0, 0, 0, 800, 1500, np.nan, np.nan, np.nan]),
        (("a", "y"), [125, 0, -43.75, 800, 800, 800, 800, np.nan]),
        ("absent", [np.nan] * 8),
        (("a", "absent"), [np.nan] * 8),
    ],
)
def test_the_reference_is_matched_by_estimand_and_then_by_target(reference, gains):
    layout = [
        (1, "a", "x", "shared", 2),
        (1, "a", "y", "shared", 3),
        (1, "a", "z", "single", 4),
        (1, "b", "y", "shared", 1),
        (1, "b", "u", "single", 1),
        (1, "b", "v", "shared", 1),
        (1, "b", "w", "other", 1),
        (2, "b", "y", "shared", 1),
    ]
    parts = [
        results([0, sd, 3 * sd], n=n, estimator=estimator, estimand=estimand, target=target)
        for n, estimator, estimand, target, sd in layout
    ]
    table = measure(study(*parts), ["n"], reference=reference)
    assert table["relative_precision"].tolist() == approx(gains, nan_ok=True)
