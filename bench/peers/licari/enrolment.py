"""Chapter 1: seven strata, Poisson credits, and a truncated log-normal grade given credits."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.scipy.special import gammainc
from scipy.special import gammaln

from bench.peers.licari import parts

COVARIATES = ["male", "recent_leaver", "irregular_career", "school", "school_grade", "far_away"]
PROBITS = {"AE": 4 / 7, "NE": 1 / 3, "AE00": 1 / 4, "AE01": 1 / 3, "AE11": 1 / 2, "OC0": 1 / 2}
UNIONS = {"AE": ["AE00", "AE01", "AE11", "AE10"], "OC": ["OC0", "OC1"]}
CELLS = [("AE11", 0), ("AE10", 0), ("AE11", 1), ("AE01", 1), ("OC1", 1)]
LOWER, UPPER = np.log([17.667, 30.333])
# The thesis's Table 1.3: by arm, enrolled and active, the strata and where their cells are.
GROUPS = {
    (0, 0, 0): (["NE", "OC"], None),
    (0, 1, 0): (["AE00", "AE01"], None),
    (0, 1, 1): (["AE11", "AE10"], slice(0, 2)),
    (1, 0, 0): (["NE"], None),
    (1, 1, 0): (["AE00", "AE10", "OC0"], None),
    (1, 1, 1): (["AE11", "AE01", "OC1"], slice(2, 5)),
}
COUNTS = np.arange(100)  # the sum over credits gives the last of these all that lies beyond


def log_mass(location, scale):
    """Of a normal between the limits, from the nearer tail."""
    middle, half = -jnp.abs((LOWER + UPPER) / 2 - location) / scale, (UPPER - LOWER) / 2 / scale
    near, far = parts.log_cdf(middle + half), parts.log_cdf(middle - half)
    return near + jnp.log(-jnp.expm1(far - near))


def cell_scales(log_scales):
    """Beyond 100 times the distance between the limits, the density is as good as flat."""
    always, complier = jnp.exp(jnp.minimum(log_scales, np.log(100 * (UPPER - LOWER))))
    return jnp.stack([always] * 4 + [complier])[:, None]


def shares(index):
    """XLA drops whatever a group does not read."""
    always, never, complier = parts.sequential(index[:2])
    found = {"NE": never}
    for union, share, steps in (("AE", always, index[2:5]), ("OC", complier, index[5:])):
        within = zip(UNIONS[union], parts.sequential(steps), strict=True)
        found |= {name: share * chance for name, chance in within}
    return found, {"OC": complier}


class Enrolment(parts.Posterior):
    def __init__(self, table):
        terms = parts.regressors(table, ["margin", *COVARIATES, "credits"])
        self.membership = parts.membership(terms.drop(columns="credits"), PROBITS)
        active = table[table["active"] == 1]
        rows, log_grade = terms.loc[active.index], np.log(active["grade"])
        shared, cells = rows.drop(columns=["margin", "credits"]), [f"{s}, {z}" for s, z in CELLS]
        log_count, spread = np.log((active["credits"] / 3 - 2).mean()), log_grade.std(ddof=0)
        prior = [log_count] * 5, 1, (1 + shared.shape[1]) ** -0.5
        self.credits = parts.Regression(
            "outcome[credits, ", cells, rows[["margin"]], shared, *prior
        )
        own, prior = rows[["margin", "credits"]], ([log_grade.mean()] * 5, 2.5 * spread, spread)
        self.grade = parts.Regression("outcome[grade, ", cells, own, shared, *prior)

        pilot = np.column_stack([rows, active["exempt"], 1 - active["exempt"]])
        residual_sd = (np.linalg.lstsq(pilot, log_grade)[1][0] / len(active)) ** 0.5
        scales = ["sigma[grade, AE]", "sigma[grade, OC1, 1]"]
        super().__init__([self.membership, self.credits, self.grade], scales, residual_sd)
        groups = table.fillna({"active": 0}).groupby(["exempt", "enrolled", "active"])
        self.groups = [(*GROUPS[key], self._rows(own, terms)) for key, own in groups]
        self.everyone = self._rows(table, terms.assign(credits=0.0))

    def _rows(self, table, terms):
        terms = terms.loc[table.index]
        return SimpleNamespace(
            membership=self.membership.design(terms),
            credits=self.credits.design(terms),
            grade=self.grade.design(terms),
            count=table["credits"].to_numpy() / 3 - 2,
            log_grade=np.log(table["grade"].to_numpy()),
        )

    def log_likelihood(self, vector):
        membership, *outcomes = jnp.split(vector, self.ends)
        total = 0
        for strata, cells, rows in self.groups:
            own, unions = shares(self.membership.index(membership, rows.membership))
            weights = jnp.stack([(own | unions)[name] for name in strata])
            if cells:
                log_density = self._log_outcomes(*outcomes, rows, cells)
                top = stop_gradient(log_density.max(0))
                weights, total = weights * jnp.exp(log_density - top), total + top.sum()
            total += jnp.log(weights.sum(0)).sum()
        return total

    def _log_outcomes(self, credits, grade, log_scales, rows, cells):
        log_rate = self.credits.index(credits, rows.credits, cells)
        location = self.grade.index(grade, rows.grade, cells)
        scale = cell_scales(log_scales)[cells]
        constant = gammaln(rows.count + 1) + rows.log_grade + 0.5 * np.log(2 * np.pi)
        normal = -0.5 * ((rows.log_grade - location) / scale) ** 2 - jnp.log(scale)
        poisson = rows.count * log_rate - jnp.exp(log_rate)
        return poisson + normal - log_mass(location, scale) - constant

    def thesis_log_prior(self, vector):
        """Variance 10, for a slope per three credits; scaled inverse chi-squared(0.02, 1)."""
        coefficients, log_scales = jnp.split(vector, self.ends[-1:])
        steps = np.array([3 if x.endswith(", credits]") else 1 for x in self.names[:-2]])
        scales = -0.02 * log_scales - 0.01 * jnp.exp(-2 * log_scales)
        return scales.sum() - jnp.sum((steps * coefficients) ** 2) / 20

    def estimands(self, vector):
        membership, credits, grade, log_scales = jnp.split(vector, self.ends)
        rate = jnp.exp(self.credits.index(credits, self.everyone.credits))
        share, _ = shares(self.membership.index(membership, self.everyone.membership))
        enrolled = [(name, arm) for name in UNIONS["AE"] for arm in (0, 1)]
        enrolled += [(name, 1) for name in UNIONS["OC"]]
        outcomes = {
            "enrolled, ": {(name, z): (name, z) in enrolled for name in share for z in (0, 1)},
            "active, ": {cell: cell in CELLS for cell in enrolled},
            "credits, ": dict.fromkeys(enrolled, 0) | dict(zip(CELLS, 6 + 3 * rate, strict=True)),
            "grade, ": dict(zip(CELLS, self._mean_grade(rate, grade, log_scales), strict=True)),
        }
        return parts.averages(share, UNIONS | {"all": list(share)}, outcomes)

    def _mean_grade(self, rate, grade, log_scales):
        """By cell and unit, summed over every number of credits."""
        counts, scale = COUNTS[:, None, None], cell_scales(log_scales)
        chance = jnp.exp(counts * jnp.log(rate) - rate - gammaln(counts + 1))
        chance = chance.at[-1].set(gammainc(COUNTS[-1], rate))
        slope = self.grade.split(grade)[0][:, 2:]
        location = self.grade.index(grade, self.everyone.grade) + slope * (6 + 3 * counts)
        ratio = log_mass(location + scale**2, scale) - log_mass(location, scale)
        return jnp.sum(chance * jnp.exp(location + scale**2 / 2 + ratio), 0)
