"""Chapter 2: four strata, with a probit for concern or five sequential probits for a ranking."""

from itertools import combinations, permutations

import jax.numpy as jnp
import numpy as np

from bench.peers.licari import parts

PROBITS = {"AE": 1 / 4, "NE": 1 / 3, "C_TNH": 1 / 2}
USES_DATA = {"AE": (1, 1), "NE": (0, 0), "C_TNH": (1, 0), "C_ER": (0, 1)}  # under TNH, then %ER
# Each pair in turn makes up one observed group: (arm, used_data) is (0, 0), (0, 1), (1, 0), (1, 1).
CELLS = [(s, z) for z in (0, 1) for w in (0, 1) for s in USES_DATA if USES_DATA[s][z] == w]
CANCERS = ("SGC", "TGC", "LC")
ORDERS = list(permutations(CANCERS))  # as the thesis numbers them


class _Livorno(parts.Posterior):
    """The outcome is the step at which a sequence of probits stops, counted from 0, or blank."""

    def __init__(self, table, stop, prefixes):
        terms = parts.regressors(table, ["age", "male", "smoking", "numerate"])
        self.membership = parts.membership(terms, PROBITS)
        seen, cells = terms[stop.notna()], [f"{stratum}, {arm}" for stratum, arm in CELLS]
        steps = []
        for k, prefix in enumerate(prefixes):
            prior = [parts.fair_centre(1 / (len(prefixes) + 1 - k))] * 8, 1, seen.shape[1] ** -0.5
            steps.append(parts.Regression(prefix, cells, seen[[]], seen, *prior))
        super().__init__([self.membership, *steps])
        self.outcome, self.steps = steps[0], len(steps)
        self.everyone = self.membership.design(terms), self.outcome.design(terms)
        self.groups = []
        for (arm, used), rows in terms.groupby([table["risk_index"] == "%ER", table["used_data"]]):
            first = 4 * int(arm) + 2 * used
            # 1 where the unit stopped, -1 where it went on, and 0 where it was not at risk.
            beyond = stop[rows.index].to_numpy() - np.arange(len(steps))[:, None, None]
            sign = 1.0 * (beyond == 0) - (beyond > 0)
            designs = self.membership.design(rows), self.outcome.design(rows)
            self.groups.append((slice(first, first + 2), sign, designs))

    def _shares_and_indices(self, vector, designs, cells=slice(None)):
        membership, outcome = jnp.split(vector, self.ends[:1])
        shares = parts.sequential(self.membership.index(membership, designs[0]))
        index = self.outcome.index(outcome.reshape(self.steps, -1), designs[1], cells)
        return dict(zip(USES_DATA, shares, strict=True)), index

    def log_likelihood(self, vector):
        total = 0
        for cells, sign, designs in self.groups:
            shares, index = self._shares_and_indices(vector, designs, cells)
            factors = jnp.where(sign == 0, 1, parts.cdf(sign * index))
            weights = jnp.stack([shares[stratum] for stratum, _ in CELLS[cells]])
            for factor in factors:
                weights = weights * factor
            total += jnp.log(weights.sum(0)).sum()
        return total

    def thesis_log_prior(self, vector):
        return -jnp.sum(vector**2) / 200

    def estimands(self, vector):
        shares, index = self._shares_and_indices(vector, self.everyone)
        chances = jnp.stack(parts.sequential(index))
        outcomes = {"used_data, ": {(s, z): USES_DATA[s][z] for s, z in CELLS}}
        for prefix, worth in self.scores().items():
            means = jnp.tensordot(np.array(worth, float), chances, 1)
            outcomes[prefix] = dict(zip(CELLS, means, strict=True))
        return parts.averages(shares, {"all": list(shares)}, outcomes)


class Concern(_Livorno):
    def __init__(self, table):
        super().__init__(table, 1 - table["concerned"], ["outcome["])

    def scores(self):
        return {"": [1, 0]}


class Ranking(_Livorno):
    def __init__(self, table):
        super().__init__(table, table["rank"] - 1, [f"outcome[rank: {k}, " for k in range(1, 6)])

    def scores(self):
        rank = {cancer: np.array([x.index(cancer) + 1 for x in ORDERS]) for cancer in CANCERS}
        scores = {str(k + 1): row for k, row in enumerate(np.eye(6))}
        scores |= {f"{a} before {b}": rank[a] < rank[b] for a, b in combinations(CANCERS, 2)}
        for cancer, own in rank.items():
            scores |= {f"{cancer} first": own == 1, f"{cancer} in top 2": own <= 2}
            scores[f"SUCRA {cancer}"] = (3 - own) / 2
        return {f"rank: {name}, ": worth for name, worth in scores.items()}
