"""The GPU benchmark runs on a CPU, and notices a wrong answer."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bench.gpu.__main__ import disagreement


def test_it_prints_its_three_tables():
    command = [sys.executable, "-m", "bench.gpu", "--small"]
    root = Path(__file__).parents[1]
    printed = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout
    assert printed.count("|---|") == 3
    assert printed.splitlines()[-1].startswith("| 8 |")


@pytest.mark.parametrize("sampler", [{}, {"ess": 1000}])
@pytest.mark.parametrize("column", ["estimate", "se"])
def test_answers_that_differ_are_noticed(sampler, column):
    right = pd.DataFrame({"estimate": [0, 1.0], "se": [0, 1.0]} | sampler)
    assert disagreement(right, right)[1]
    for wrong in (1.5, np.nan):
        assert not disagreement(right.assign(**{column: [0, wrong]}), right)[1]
