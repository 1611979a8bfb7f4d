"""Each form recovers its parameters, and its intervals cover them."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from latent_index import FORMS

REPLICATIONS = 600


def assert_calibrated(fits, truths):
    summaries = [fit.summary() for fit in fits]
    estimate, se, lower, upper = (
        pd.DataFrame([summary[column] for summary in summaries]).reset_index(drop=True)
        for column in ("estimate", "se", "lower", "upper")
    )
    truth = pd.DataFrame(truths)[estimate.columns]
    errors = (estimate - truth) / se
    covered = ((lower < truth) & (truth < upper)).sum()
    assert covered.between(*binom.interval(0.9999, len(fits), 0.95)).all(), covered
    # These estimators are consistent, not unbiased.
    assert errors.mean().abs().max() < 0.1 + 4 / np.sqrt(len(fits))
    assert (errors.std() - 1).abs().max() < 4 / np.sqrt(2 * len(fits))


@pytest.mark.parametrize("method", ["ml", "two-step"])
@pytest.mark.parametrize("form", FORMS)
def test_nominal_coverage(form, method):
    tables = [FORMS[form].table(4000, seed) for seed in range(REPLICATIONS)]
    fits = FORMS[form].model(method=method).fit_many(tables)
    assert_calibrated(fits, map(FORMS[form].truth, tables))


@pytest.mark.parametrize("method", ["ml", "two-step"])
def test_clustered_errors_cover_when_units_come_in_copies(method):
    form, generator = FORMS["one outcome equation"], np.random.default_rng(1)
    tables = [form.table(3000, seed).rename_axis("firm").reset_index() for seed in range(300)]
    copied = [table.loc[table.index.repeat(generator.integers(1, 4, 3000))] for table in tables]
    fits = form.model(method=method, cluster="firm").fit_many(copied)
    assert_calibrated(fits, map(form.truth, tables))
