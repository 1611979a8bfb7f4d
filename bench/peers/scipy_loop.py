"""Maximum likelihood as a careful user would loop it: SciPy's BFGS with analytic gradients.

It gets jaxstrat's own starts, standardised rows split by group, and a first Hessian, free of
charge. Its standard errors are BFGS's rough ones, which cost nothing.
"""

from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr

from bench.peers.problem import contrasts, lay_out

_TOLERANCE = 1e-4  # of the gradient, which brings an estimate within about 1e-5 of the maximum


def _climb(objective, start, covariance):
    options = {"gtol": _TOLERANCE, "hess_inv0": (covariance + covariance.T) / 2}
    return minimize(objective, start, jac=True, method="BFGS", options=options)


def strata(settings, table):
    """A call that gives the effect among always-responders. Logit, one slope and one scale."""
    plan, data, groups, everyone = lay_out(settings, table)
    model, terms = plan.layout.model, np.vstack([group.membership for group in groups]).T.copy()
    node_of = [(*path, 1).index(1) for path in model.membership.paths]
    intercept = [model.first_coefficient + row[0] for row in model.equations[0].coefficient_index]
    ends = np.cumsum([len(group.y) for group in groups])
    parts = [
        (slice(end - len(group.y), end), group.y, group.covariates[:, 0].copy(), group.components)
        for end, group in zip(ends, groups, strict=True)
    ]

    def objective(vector):
        odds = np.ones((model.strata, len(everyone.y)))
        np.exp(vector[: model.first_coefficient].reshape(model.nodes, -1) @ terms, out=odds[:-1])
        normaliser, precision = odds.sum(0), np.exp(-vector[-1])
        value, scores, gradient = (
            -np.log(normaliser).sum(),
            -odds / normaliser,
            np.zeros(model.size),
        )
        for rows, y, x, components in parts:
            joint = [odds[node_of[stratum], rows] for stratum, _ in components]
            if seen := components[0][1] >= 0:
                centred = y - vector[-2] * x
                errors = [(centred - vector[intercept[cell]]) * precision for _, cell in components]
                joint = [p * np.exp(-0.5 * e * e) for p, e in zip(joint, errors, strict=True)]
                value, gradient[-1] = value - len(y) * vector[-1], gradient[-1] - len(y)
            total = sum(joint[1:], joint[0])
            value += np.log(total).sum()
            for k, (stratum, cell) in enumerate(components):
                posterior = joint[k] / total
                scores[node_of[stratum], rows] += posterior
                if seen:
                    pull = posterior * errors[k]
                    gradient[intercept[cell]] += precision * pull.sum()
                    gradient[-2] += precision * (pull @ x)
                    gradient[-1] += pull @ errors[k]
        gradient[: model.first_coefficient] = (scores[:-1] @ terms.T).ravel()
        return -value, -gradient

    def fit():
        climb = partial(_climb, objective, covariance=data.frame @ data.frame.T)
        with np.errstate(all="ignore"):
            best = min(map(climb, data.starts), key=lambda found: found.fun).x
        ((control, treated),) = contrasts(model.equations[0]).values()
        return data.units.value_scale[0] * (best[intercept[treated]] - best[intercept[control]])

    return fit


def heckman(settings, table):
    """A call that gives the coefficient of t, from one start at no correlation."""
    seen = table["q"].to_numpy()
    design = np.column_stack([np.ones(len(seen)), table["x"], table["t"]])
    inside, outside, y = design[seen], design[~seen], table["y"].to_numpy()[seen]

    def mills(index):
        log_probability = log_ndtr(index)
        return log_probability.sum(), np.exp(-0.5 * index**2 - log_probability) / np.sqrt(2 * np.pi)

    def objective(vector):
        precision, cosh, sinh = np.exp(-vector[6]), np.cosh(vector[7]), np.sinh(vector[7])
        error, index = (y - inside @ vector[:3]) * precision, inside @ vector[3:6]
        (chosen, up), (left, down) = (
            mills(cosh * index + sinh * error),
            mills(-outside @ vector[3:6]),
        )
        pull = error - sinh * up
        slopes = precision * (pull @ inside), cosh * (up @ inside) - down @ outside
        last = pull @ error - len(y), up @ (sinh * index + cosh * error)
        value = chosen + left - 0.5 * error @ error - len(y) * vector[6]
        return -value, -np.concatenate([*slopes, last])

    outcome, probit = np.linalg.inv(inside.T @ inside), np.linalg.inv(design.T @ design)
    slopes = outcome @ (y @ inside)
    start = np.r_[
        slopes, 1.25 * probit @ ((2 * seen - 1) @ design), np.log((y - inside @ slopes).std()), 0
    ]
    covariance = np.diag(np.r_[np.zeros(6), 0.5 / len(y), 1 / len(y)])
    covariance[:3, :3], covariance[3:6, 3:6] = outcome, 2 * probit
    return lambda: _climb(objective, start, covariance).x[2]
