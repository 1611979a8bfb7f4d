"""NumPyro's NUTS in float32, on a vectorised likelihood with the strata summed out."""

import copy
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.special import erfc
from numpyro import distributions
from numpyro.infer import MCMC, NUTS, init_to_value

from bench.peers.problem import Group

NAME = "NumPyro"
_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def absent():
    return None


def build_model(problem):
    structure, case = problem.equation, problem.case
    normal, first_slope = case.family == "normal", 1 + max(problem.intercept)

    def cdf(x):
        return 0.5 * erfc(-x * 0.5**0.5) if case.link == "probit" else jax.nn.sigmoid(x)

    def shares(membership, terms):
        a, b = (terms @ coefficients for coefficients in membership)
        if case.link == "logit":
            a, b = jnp.exp(a), jnp.exp(b)
            return [odds / (1 + a + b) for odds in (a, b, 1)]
        never, middle = cdf(a), cdf(b)
        return [never, (1 - never) * middle, (1 - never) * (1 - middle)]

    def model():
        prior = problem.prior
        vector = numpyro.sample("coefficients", distributions.Normal(prior.mean, prior.sd))
        membership = problem.model.node_coefficients(vector)
        coefficients = vector[problem.model.first_coefficient :]
        intercepts, slopes = coefficients[np.array(problem.intercept)], coefficients[first_slope:]
        if normal:
            variance = distributions.InverseGamma(1, 0.1 * prior.residual_variance)
            sd = numpyro.sample("variances", variance.expand([structure.scales])) ** 0.5
        for number, group in enumerate(problem.groups):
            share, index, total = shares(membership, group.membership), group.covariates @ slopes, 0
            for stratum, cell in group.components:
                if cell < 0:
                    density = 1
                elif normal:
                    scale = sd[structure.scale_index[cell]]
                    density = (
                        jnp.exp(-0.5 * ((group.y - index - intercepts[cell]) / scale) ** 2) / scale
                    )
                else:
                    density = cdf((2 * group.y - 1) * (index + intercepts[cell]))
                total += share[stratum] * density
            numpyro.factor(f"group{number}", group.weight @ jnp.log(total))

        rows = problem.everyone
        share = jnp.stack(shares(membership, rows.membership)) * rows.weight
        index = intercepts[:, None] + rows.covariates @ slopes
        by_cell = share[np.array(structure.cells)[:, 0]]
        numpyro.deterministic("shares", share.sum(1) / rows.weight.sum())
        numpyro.deterministic(
            "means", (by_cell * (index if normal else cdf(index))).sum(1) / by_cell.sum(1)
        )

    return model


def kernel(problem, dense=False):
    first = problem.model.first_scale
    start = {"coefficients": problem.start[:first], "variances": jnp.exp(2 * problem.start[first:])}
    return NUTS(build_model(problem), dense_mass=dense, init_strategy=init_to_value(values=start))


def _run(problem, dense, warmup, draws, chains, key):
    lengths = {"num_warmup": warmup, "num_samples": draws, "num_chains": chains}
    mcmc = MCMC(kernel(problem, dense), **lengths, chain_method="vectorized", progress_bar=False)
    mcmc.run(key)
    return mcmc.get_samples()


def compile_run(problem, dense, warmup, draws, chains=1):
    """The whole run as one compiled call, so that no compilation counts. Chains are vectorised."""
    key, run = (
        jax.random.key(problem.case.seed),
        partial(_run, problem, dense, warmup, draws, chains),
    )
    compiled = jax.jit(run).lower(key).compile(_OPTIONS)
    return lambda: jax.device_get(compiled(key))


def compile_loop(problems, dense, warmup, draws):
    """A call for each problem. All use one compiled program, with groups padded to one size."""
    template = problems[0]
    sizes = np.max([[len(group.y) for group in one.groups] for one in problems], 0)

    def arrays(problem):
        groups = [
            [np.pad(x, [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in group[1:]]
            for group, size in zip(problem.groups, sizes, strict=True)
        ]
        return groups, problem.everyone, problem.start, problem.prior.residual_variance

    def run(key, values):
        problem = copy.copy(template)
        groups, problem.everyone, problem.start, variance = values
        pairs = zip(template.groups, groups, strict=True)
        problem.groups = [Group(group.components, *own) for group, own in pairs]
        problem.prior = template.prior._replace(residual_variance=variance)
        return _run(problem, dense, warmup, draws, 1, key)

    inputs = [jax.device_put((jax.random.key(k), arrays(one))) for k, one in enumerate(problems)]
    compiled = jax.jit(run).lower(*inputs[0]).compile(_OPTIONS)
    return [lambda own=own: jax.device_get(compiled(*own)) for own in inputs]


def named(problem, values, chains=1):
    first = values["coefficients"]
    vectors = np.hstack([first, 0.5 * np.log(values.get("variances", first[:, :0]))])
    draws = problem.in_user_units(vectors.astype(float), values["shares"], values["means"])
    return {name: x.reshape(chains, -1) for name, x in draws.items()}


def sample(problem, dense, warmup, draws):
    """Named draws and CPU seconds."""
    run = compile_run(problem, dense, warmup, draws)
    began = time.process_time()
    values = run()
    seconds = time.process_time() - began
    return named(problem, values), seconds
