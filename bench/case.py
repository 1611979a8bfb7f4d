"""A benchmark case: a synthetic trial and the model that is fitted to it."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import jaxstrat as js

CASES = Path(__file__).parent / "cases"


@dataclass(frozen=True)
class Case:
    name: str
    design: str  # "noncompliance", with both exclusion restrictions, or monotone "truncation"
    family: str  # "normal" or "binary"
    link: str  # of membership, and of a binary outcome
    rows: int
    covariates: int
    seed: int = 1

    def __str__(self):
        return f"{self.design}, {self.family}, {self.link} | {self.rows:,} | {self.covariates}"

    def model(self, method="auto"):
        formula = "y ~ " + " + ".join(["1", *(f"x{k}" for k in range(self.covariates))])
        normal = self.family == "normal"
        outcome = js.Gaussian(formula) if normal else js.Bernoulli(formula, link=self.link)
        if self.design == "noncompliance":
            strata, exclusion = js.noncompliance("z", "d"), ["never", "always"]
        else:
            strata, exclusion = js.truncation("z", "d", monotone="increasing"), []
        return js.PrincipalStrata(
            strata, outcome, link=self.link, exclusion=exclusion, method=method
        )

    def table(self):
        generator = np.random.default_rng(self.seed)
        rows, columns = self.rows, self.covariates
        x = generator.normal(size=(rows, columns)) + 0.5 * generator.normal(size=(rows, 1))
        slopes = generator.normal(size=(3, columns)) / np.sqrt(max(columns, 1))
        first, second, index = slopes @ x.T * 0.4 + generator.normal(size=(3, rows))
        survival = self.design == "truncation"
        stratum = np.where(first < -0.7, 0, np.where(second < (-0.5 if survival else 0.4), 1, 2))
        z = generator.integers(0, 2, rows)
        d = np.where(stratum == 1, z, stratum // 2)
        means = [[0, 0], [0, -2], [0, 0.5]] if survival else [[-1, -1], [0, 0.5], [1.2, 1.2]]
        mean = np.array(means)[stratum, z]
        y = mean + index if self.family == "normal" else 1.0 * (0.5 * mean + index > 0)
        y = np.where(survival & (d == 0), np.nan, y)
        return pd.DataFrame({"z": z, "d": d, "y": y} | {f"x{k}": x[:, k] for k in range(columns)})


def named(names=()):
    paths = [CASES / f"{name}.toml" for name in names] or CASES.glob("*.toml")
    cases = (Case(path.stem, **tomllib.loads(path.read_text())) for path in paths)
    return sorted(cases, key=lambda case: (case.rows, case.covariates))


def fresh(seed):
    """A shape and a data set that nothing was tuned on."""
    generator = np.random.default_rng(seed)
    design, family, link = (
        str(generator.choice(options))
        for options in (["noncompliance", "truncation"], ["normal", "binary"], ["probit", "logit"])
    )
    rows, covariates = int(300 * 20 ** generator.uniform()), int(generator.integers(1, 13))
    return Case(f"fresh_{seed}", design, family, link, rows, covariates, seed)
