"""Regressions with their default priors, probits, and the posterior that they add up to."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import erfc
from scipy.linalg import block_diag
from scipy.special import ndtri


def cdf(x):
    return 0.5 * erfc(-x * 0.5**0.5)


def log_cdf(x):
    """With one erfc, so cheaper than `log_ndtr`. The tail is Mills's series."""
    tail = jnp.minimum(x, -10)
    r = tail**-2
    series = (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r)))) / (-tail * (2 * np.pi) ** 0.5)
    body = x > -10
    return jnp.log(jnp.where(body, cdf(jnp.maximum(x, -10)), series)) - ~body * 0.5 * tail**2


def sequential(indices):
    """The chance of stopping at each step, and of passing them all."""
    left, chances = 1, []
    for index in indices:
        small = cdf(-jnp.abs(index))  # one erfc gives both sides in full precision
        chances.append(left * jnp.where(index < 0, small, 1 - small))
        left = left * jnp.where(index < 0, 1 - small, small)
    return [*chances, left]


def regressors(table, columns):
    """A column for each term, with a dummy for each level but the first."""
    terms = {}
    for name in columns:
        if isinstance(table[name].dtype, pd.CategoricalDtype):
            terms |= {f"{name}[{x}]": table[name] == x for x in table[name].cat.categories[1:]}
        else:
            terms[name] = table[name]
    return pd.DataFrame(terms, table.index, dtype=float)


def _unwhitening(terms):
    """Takes the slopes of orthonormal columns to those of `terms`."""
    if terms.empty:
        return np.zeros((0, 0))
    return np.linalg.inv(np.linalg.cholesky(terms.cov(ddof=0).to_numpy())).T


class Regression:
    """Each cell has an intercept and slopes for `own`; then come the slopes for `shared`.

    The default prior is `mean + factor @ standard normals`. `centre` and `intercept_sd` describe
    the index at the average of these rows, and `slope_sd` each orthonormal column's slope.
    """

    def __init__(self, prefix, cells, own, shared, centre, intercept_sd, slope_sd):
        self.own, self.shared, self.cells = list(own), list(shared), len(cells)
        self.names = [f"{prefix}{cell}, {term}]" for cell in cells for term in ["Intercept", *own]]
        self.names += [f"{prefix}{term}]" for term in shared]
        one_cell = block_diag(intercept_sd, slope_sd * _unwhitening(own))
        self.factor = block_diag(*[one_cell] * len(cells), slope_sd * _unwhitening(shared))
        self.mean, width = np.zeros(len(self.names)), len(one_cell)
        for first, value in zip(range(0, width * len(cells), width), centre, strict=True):
            self.mean[first] = value
            self.factor[first] -= own.mean().to_numpy() @ self.factor[first + 1 : first + width]
            self.factor[first] -= shared.mean().to_numpy() @ self.factor[width * len(cells) :]

    def design(self, terms):
        """With units on the last axis."""
        own = np.vstack([np.ones(len(terms)), terms[self.own].to_numpy().T])
        return own, terms[self.shared].to_numpy().T

    def split(self, coefficients):
        """The cells' own coefficients, shaped (..., cell, term), and the shared ones."""
        own, shared = jnp.split(coefficients, [self.cells * (1 + len(self.own))], -1)
        return own.reshape(*own.shape[:-1], self.cells, -1), shared

    def index(self, coefficients, design, cells=slice(None)):
        """Shaped (..., cell, unit). Leading axes of `coefficients` are equations of this form."""
        own, shared = self.split(coefficients)
        index = own[..., cells, :] @ design[0]
        return index + (shared @ design[1])[..., None, :] if self.shared else index


def fair_centre(chance):
    """The mean of an index of variance 2 whose probit has this expectation."""
    return 3**0.5 * ndtri(chance)


def membership(terms, chances):
    """Probits by name, each centred on the chance that gives all strata the same share."""
    centres = fair_centre(list(chances.values()))
    return Regression("membership[", chances, terms, terms[[]], centres, 1, terms.shape[1] ** -0.5)


class Posterior:
    """A vector of parameters holds each regression's coefficients in turn, then any log scales.

    A subclass gives `log_likelihood(vector)`, `estimands(vector)` and `thesis_log_prior(vector)`.
    """

    def __init__(self, regressions, scales=(), residual_sd=1.0):
        self.names = [name for one in regressions for name in one.names] + list(scales)
        self.ends = np.cumsum([len(one.names) for one in regressions])
        self.residual_sd = residual_sd
        log_scales = np.full(len(scales), np.log(residual_sd))
        self.mean = np.concatenate([*(one.mean for one in regressions), log_scales])
        self.factor = block_diag(*(one.factor for one in regressions), np.eye(len(scales)))

    def vector(self, standard):
        return self.mean + self.factor @ standard

    def log_density(self, standard, thesis_priors):
        """In standard coordinates. It is normalised over the prior only for the default."""
        vector = self.vector(standard)
        if thesis_priors:
            return self.log_likelihood(vector) + self.thesis_log_prior(vector)
        normal, log_scales = jnp.split(standard, self.ends[-1:])
        prior = -0.5 * jnp.sum(normal**2 + np.log(2 * np.pi))
        prior += jnp.sum(np.log(0.2) - 2 * log_scales - 0.1 * jnp.exp(-2 * log_scales))
        return self.log_likelihood(vector) + prior

    def parameters(self, vector):
        """By name, with scales as standard deviations."""
        coefficients, log_scales = jnp.split(vector, self.ends[-1:])
        return dict(zip(self.names, jnp.append(coefficients, jnp.exp(log_scales)), strict=True))


def averages(shares, groups, outcomes):
    """Shares, means and effects for each stratum and each of `groups`.

    `outcomes` maps the start of a name to {(stratum, arm): each unit's expectation}.
    """
    found = {}
    for who, members in ({name: [name] for name in shares} | groups).items():
        total = sum(shares[name] for name in members)
        found[f"share[{who}]"] = total.mean()
        found |= {f"share[{x} | {who}]": shares[x].sum() / total.sum() for x in members}
        for prefix, cells in outcomes.items():
            means = {
                arm: sum(jnp.sum(shares[x] * cells[x, arm]) for x in members) / total.sum()
                for arm in (0, 1)
                if all((name, arm) in cells for name in members)
            }
            found |= {f"mean[{prefix}{who}, {arm}]": value for arm, value in means.items()}
            if len(means) == 2:
                found[f"effect[{prefix}{who}]"] = means[1] - means[0]
    return found
