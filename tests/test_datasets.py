"""The synthetic look-alikes against the figures to which they are calibrated."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import jaxstrat as js
from jaxstrat.datasets import livorno, livorno_truth, ofa, ofa_truth

MANY = 10**6


def test_ofa_has_the_means_of_table_1_2():
    means = ofa(n=MANY).groupby("exempt").mean(numeric_only=True)
    assert list(means["enrolled"]) == approx([0.515, 0.614], abs=0.003)
    assert list(means["active"]) == approx([0.626, 0.714], abs=0.004)
    assert list(means["credits"]) == approx([19.22, 22.57], abs=0.15)
    assert list(means["grade"]) == approx([21.869, 22.322], abs=0.025)


def test_ofa_has_the_intended_shares_and_effects():
    truth = ofa_truth(n=MANY)
    shares = {"NE": 0.387, "AE": 0.515, "OC": 0.099, "OC1 | OC": 0.789, "AE00 | AE": 0.110}
    shares |= {"AE01 | AE": 0.265, "AE11 | AE": 0.435, "AE10 | AE": 0.190}
    assert {name: truth[f"share[{name}]"] for name in shares} == approx(shares, abs=0.004)
    assert truth["effect[enrolled, all]"] == approx(0.099, abs=0.002)
    assert truth["effect[active, AE]"] == approx(0.075, abs=0.004)
    assert truth["effect[credits, AE]"] == approx(1.63, abs=0.1)
    assert truth["effect[credits, AE11]"] == approx(3.14, abs=0.1)
    assert truth["effect[grade, AE11]"] == approx(0.41, abs=0.025)
    assert "effect[grade, AE]" not in truth


def test_ofa_is_blank_where_undefined():
    table = ofa(n=5000)
    assert table["active"].isna().equals(table["enrolled"] == 0)
    assert table["credits"].isna().equals(table["enrolled"] == 0)
    assert (table["credits"] >= 6).equals(table["active"] == 1)
    assert table["grade"].between(17.667, 30.333).equals(table["active"] == 1)


def test_the_wide_table_surrounds_the_window_and_is_unbalanced_beyond_it():
    wide = ofa(seed=3, wide=True)
    assert len(wide) == 571
    pd.testing.assert_frame_equal(wide.query("13.5 <= score <= 18.5"), ofa(seed=3))
    many = ofa(n=200_000, wide=True)
    assert sorted(many["score"].unique()) == list(np.arange(12, 20.1, 0.25))
    groups = [(many["score"] - 16).abs() > 2.5, many["exempt"]]
    science = (many["school"] == "science").groupby(groups).mean()
    assert list(science) == approx([0.5, 0.5, 0.25, 0.75], abs=0.01)


def test_livorno_has_the_means_of_tables_2_1_and_2_2():
    table = livorno(n=MANY)
    arms = table.groupby("risk_index")
    assert list(arms["used_data"].mean()) == approx([0.352, 0.274], abs=0.003)
    assert list(arms["concerned"].mean()) == approx([0.884, 0.948], abs=0.003)
    assert table["concerned"].isna().mean() == approx(7 / 319, abs=0.001)
    counts = np.array([[2, 13, 21, 18, 64, 41], [11, 30, 7, 11, 53, 48]])
    ranks = pd.crosstab(table["risk_index"], table["rank"], normalize="index").to_numpy()
    assert ranks == approx(counts / counts.sum(1, keepdims=True), abs=0.004)
    ages = table.groupby(["risk_index", "used_data"])["age"].mean()
    assert list(ages) == approx([52.4, 48.7, 52.4, 47.6], abs=0.2)


def test_livorno_has_the_intended_shares_and_effects():
    truth = livorno_truth(n=MANY)
    outcomes = ["concerned", "rank: SGC first", "rank: TGC first", "rank: LC first"]
    for who, share, effects in [
        ("all", 1, [-0.064, -0.159, 0.132, 0.028]),
        ("AE", 0.253, [-0.141, -0.512, 0.279, 0.233]),
        ("NE", 0.626, [-0.027, -0.022, 0.041, -0.018]),
        ("C_TNH", 0.022, [-0.065, -0.485, -0.054, 0.539]),
        ("C_ER", 0.099, [-0.102, -0.056, 0.376, -0.320]),
    ]:
        assert truth.get(f"share[{who}]", 1) == approx(share, abs=0.002)
        found = [truth[f"effect[{name}, {who}]"] for name in outcomes]
        assert found == approx(effects, abs=0.0005 + 3 / np.sqrt(share * MANY))
    assert truth["effect[used_data, all]"] == approx(0.077, abs=0.002)


@pytest.mark.parametrize("draw", [ofa, livorno])
def test_a_seed_fixes_a_table_and_the_latent_columns_only_add_to_it(draw):
    table = draw(seed=1)
    assert "Synthetic" in table.attrs["description"]
    assert "stratum" not in table
    pd.testing.assert_frame_equal(draw(seed=1, latent=True)[table.columns], table)
    assert not draw(seed=2).equals(table)
    assert len(draw(n=1)) == 1
    for bad in ({"n": 0}, {"n": 2.5}, {"seed": -1}):
        with pytest.raises(js.ModelError, match=next(iter(bad))):
            draw(**bad)
