"""The model as docs/models.md states it, in plain NumPyro. It shares no code with jaxstrat."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.special import log_ndtr, logsumexp
from numpyro import distributions
from scipy.stats import norm

NONCOMPLIANCE = {"never": "00", "complier": "01", "defier": "10", "always": "11"}
TRUNCATION = {"never": "00", "protected": "01", "harmed": "10", "always": "11"}


def _coefficients(name, x, centre, intercept_sd, slope_sd):
    """An intercept and a slope, whose priors are stated for a standardised covariate."""
    slope = numpyro.sample(name.format("age"), distributions.Normal(0, slope_sd / x.std()))
    return slope, lambda label: numpyro.sample(
        label, distributions.Normal(centre - slope * x.mean(), intercept_sd)
    )


def _log_shares(names, age, link):
    indices = []
    for number, name in enumerate(names[:-1]):
        # The logit's centre is for three strata; another test shows that it evens their shares.
        centre = np.sqrt(3) * norm.ppf(1 / (len(names) - number)) if link == "probit" else -0.41
        sd = 1 if link == "probit" else 1.7
        slope, intercept = _coefficients(f"membership[{name}, {{}}]", age, centre, sd, sd)
        indices.append(intercept(f"membership[{name}, Intercept]") + slope * age)
    if link == "logit":
        return list(jax.nn.log_softmax(jnp.stack([*indices, 0 * age]), axis=0))
    shares, rest = [], 0
    for index in indices:
        shares.append(rest + log_ndtr(index))
        rest = rest + log_ndtr(-index)
    return [*shares, rest]


def model(table, strata, truncated, family, link, exclusion):
    """`family` is "normal", "probit" or "logit". The one covariate, age, has a shared slope."""
    z, d, age = (table[name].to_numpy() for name in ("z", "d", "age"))
    y = table["y" if family == "normal" else "cured"].to_numpy()
    seen = (d == 1) | (not truncated)
    log_shares = dict(zip(strata, _log_shares(list(strata), age, link), strict=True))

    spread = y[seen].std()
    prior = {"normal": (y[seen].mean(), 2.5 * spread, spread), "probit": (0, 1, 1)}
    slope, intercept = _coefficients("outcome[{}]", age[seen], *prior.get(family, (0, 2.5, 1.7)))
    design = np.c_[np.eye(4)[2 * z + d], age][seen]
    residuals = y[seen] - design @ np.linalg.lstsq(design, y[seen])[0]
    scale_prior = distributions.TransformedDistribution(
        distributions.InverseGamma(1, 0.1 * residuals.var()),
        distributions.transforms.PowerTransform(0.5),
    )

    joint = {name: jnp.full(len(z), -jnp.inf) for name in strata}
    for name, label in strata.items():
        share = jnp.exp(log_shares[name])
        numpyro.deterministic(f"share[{name}]", share.mean())
        for arm in (0, 1):
            density = 0
            if label[arm] == "1" or not truncated:
                if arm == 0 or name not in exclusion:
                    cell = name if name in exclusion else f"{name}, {arm}"
                    index = intercept(f"outcome[{cell}, Intercept]") + slope * age
                    if family == "normal":
                        sigma = numpyro.sample(f"sigma[{cell}]", scale_prior)
                        outcome = distributions.Normal(index, sigma)
                    elif family == "logit":
                        outcome = distributions.Bernoulli(logits=index)
                    else:
                        outcome = distributions.Bernoulli(logits=log_ndtr(index) - log_ndtr(-index))
                density = outcome.log_prob(y)
                numpyro.deterministic(f"mean[{name}, {arm}]", share @ outcome.mean / share.sum())
            possible = (z == arm) & (d == int(label[arm]))
            joint[name] = jnp.where(possible, log_shares[name] + density, joint[name])
    stacked = jnp.stack(list(joint.values()), 1)
    numpyro.deterministic("membership", jax.nn.softmax(stacked, 1))
    numpyro.factor("loglik", numpyro.deterministic("total", logsumexp(stacked, 1).sum()))
