"""Synthetic data from each form of selection model, and its likelihood written with SciPy."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_ndtr
from scipy.stats import norm

import jaxstrat as js


class Form(NamedTuple):
    settings: dict
    outcome: tuple  # (intercept, slope) in each arm
    probit: tuple  # (intercept, slope of x, slope of z) in each arm
    sigma: tuple
    rho: tuple

    def model(self, **options):
        return js.Heckman(**self.settings | options)

    def table(self, rows, seed):
        """`q` is the probit's response and `t` the arm."""
        generator = np.random.default_rng(seed)
        x, z, first, second = generator.normal(size=(4, rows))
        x, t = x + 1, generator.integers(0, 2, rows)
        q = 1 * (np.sum(np.array(self.probit)[t].T * [x**0, x, z], 0) + first > 0)
        endogenous = "treatment" in self.settings
        t = q if endogenous else t
        (intercept, slope), rho = np.array(self.outcome)[t].T, np.array(self.rho)[t]
        error = np.array(self.sigma)[t] * (rho * first + np.sqrt(1 - rho**2) * second)
        y = np.where(q | endogenous, intercept + slope * x + error, np.nan)
        return pd.DataFrame({"y": y, "q": q, "t": t, "x": x, "z": z})

    def truth(self, table):
        """By every name that a fit may use."""
        (a0, b0), (a1, b1) = self.outcome
        values = {"effect": a1 - a0 + (b1 - b0) * table["x"].mean(), "outcome[t]": a1 - a0}
        for arm, suffix in ((0, ""), (0, ", 0"), (1, ", 1")):
            terms = [f"[{term}{suffix}]" for term in ("Intercept", "x", "z")]
            values |= {f"outcome{k}": v for k, v in zip(terms, self.outcome[arm], strict=False)}
            for role in ("selection", "treatment"):
                values |= {f"{role}{k}": v for k, v in zip(terms, self.probit[arm], strict=True)}
            own, sigma, rho = f"[{arm}]" * bool(suffix), self.sigma[arm], self.rho[arm]
            values |= {f"sigma{own}": sigma, f"rho{own}": rho, f"mills{own}": sigma * rho}
        return pd.Series(values)


ONE, TWO = ((-0.2, 0.5, 0.8),) * 2, ((-0.6, 0.8, 0.7), (0.2, 0.4, -0.9))
SEEN, TREATED = {"selection": "q ~ x + z"}, {"treatment": "t ~ x + z"}
FORMS = {
    "classical": Form({"outcome": "y ~ x", **SEEN}, ((3, 1),) * 2, ONE, (2, 2), (-0.5, -0.5)),
    "one outcome equation": Form(
        {"outcome": "y ~ x + t", **SEEN, "by": "t", "shared": ["outcome", "sigma"]},
        *(((3, 1), (4, 1)), TWO, (2, 2), (-0.5, 0.3)),
    ),
    "separate arms": Form(
        {"outcome": "y ~ x", **SEEN, "by": "t"}, ((3, 1), (4, 0.5)), TWO, (2, 1), (-0.5, 0.3)
    ),
    "endogenous treatment": Form(
        {"outcome": "y ~ x + t", **TREATED}, ((3, 1), (4, 1)), ONE, (2, 2), (0.5, 0.5)
    ),
    "switching": Form(
        {"outcome": "y ~ x", **TREATED, "by": "t"}, ((3, 1), (4, 0.5)), ONE, (2, 1), (-0.4, 0.5)
    ),
}


def loglik_by_row(values, table):
    """For any of the forms, from parameters named as a fit names them."""

    def value(stem, *term):
        def of(arm):
            both, own = (", ".join([*term, *extra]) for extra in ([], [str(arm)]))
            return values.get(f"{stem}[{own}]", values.get(f"{stem}[{both}]" if both else stem, 0))

        return np.where(table["t"] == 1, of(1), of(0))

    def index(stem):
        slopes = (value(stem, name) * table[name].to_numpy() for name in "xzt")
        return value(stem, "Intercept") + sum(slopes)

    probit, side = index("selection") + index("treatment"), 2 * table["q"].to_numpy() - 1
    sigma, rho, y = value("sigma"), value("rho"), table["y"].to_numpy()
    residual = (y - index("outcome")) / sigma
    given = (probit + rho * residual) / np.sqrt(1 - rho**2)
    seen = norm.logpdf(residual) - np.log(sigma) + log_ndtr(side * given)
    return np.where(np.isnan(y), log_ndtr(-probit), seen)


SYSTEM = {
    "outcome": "y ~ x + t",
    "treatment": "t ~ x + z",
    "selection": ["alive ~ x + t + u", "answered ~ x + t + v"],
    "method": "gibbs",
}
CORRELATIONS = np.array(
    [[1, 0.4, 0.3, -0.5], [0.4, 1, 0.2, -0.1], [0.3, 0.2, 1, 0.3], [-0.5, -0.1, 0.3, 1]]
)


def firms(rows, seed):
    """Mealli and Pacini's model 11 with a covariate excluded from each probit, and its truth."""
    generator = np.random.default_rng(seed)
    x, z, u, v = generator.normal(size=(4, rows))
    errors = generator.multivariate_normal(np.zeros(4), CORRELATIONS, rows).T
    t = 1 * (0.3 * x + z + errors[1] > 0)
    alive = 0.6 + 0.3 * x + 0.4 * t + u + errors[2] > 0
    answered = 0.5 - 0.3 * x + 0.2 * t + v + errors[3] > 0
    columns = {
        "y": np.where(alive & answered, 0.2 + 0.5 * x + 0.6 * t + errors[0], np.nan),
        "alive": alive,
        "answered": np.where(alive, answered, np.nan),
    }
    names = ["y", "t", "alive", "answered"]
    truth = {f"rho[{names[j]}, {names[k]}]": CORRELATIONS[j, k] for k in range(4) for j in range(k)}
    truth |= {"outcome[t]": 0.6, "outcome[x]": 0.5, "sigma": 1, "treatment[z]": 1}
    truth |= {"selection[alive, t]": 0.4, "selection[answered, t]": 0.2}
    return pd.DataFrame(columns | {"t": t, "x": x, "z": z, "u": u, "v": v}), pd.Series(truth)
