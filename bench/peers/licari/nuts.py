"""NumPyro's NUTS in float32 on one of these posteriors, for a given number of CPU seconds."""

import time
from copy import deepcopy
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import NUTS
from scipy.optimize import minimize

from bench.peers.numpyro_nuts import _OPTIONS

CHAINS, CHUNK, MOST_DRAWS = 4, 20, 5000
# The steps of warm-up that each metric gets. "Laplace" is fixed, at the curvature of the mode.
METRICS = {"diagonal": 300, "dense": 1000, "Laplace": 160}


class Sampler:
    def __init__(self, posterior, thesis_priors):
        # JAX remembers the precision in which it met an array, so float64 work has its own copy.
        self.precise = deepcopy(posterior)
        self.potential = lambda x: -posterior.log_density(x, thesis_priors)
        self.mode, self.covariance = self._laplace(thesis_priors)

    def _laplace(self, thesis_priors):
        """The best of eight climbs, which the peer is given free."""
        size = len(self.precise.names)
        with jax.enable_x64(True):
            slope = jax.jit(
                jax.value_and_grad(lambda x: -self.precise.log_density(x, thesis_priors))
            )
            starts = 0.3 * np.random.default_rng(0).normal(size=(8, size))
            climbs = [minimize(slope, x, jac=True, method="L-BFGS-B") for x in starts]
            mode = min(climbs, key=lambda climb: np.nan_to_num(climb.fun, nan=np.inf)).x
            steps = 1e-5 * np.eye(size)
            hessian = np.array([slope(mode + h)[1] - slope(mode - h)[1] for h in steps]) / 2e-5
        curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        return mode, axes / np.maximum(curvature, 1e-3) @ axes.T

    def _compiled(self, metric, seed):
        """Each chain's first state, and the function that takes a state a chunk further."""
        kernel = NUTS(
            potential_fn=self.potential,
            dense_mass=metric != "diagonal",
            adapt_mass_matrix=metric != "Laplace",
            inverse_mass_matrix=jnp.asarray(
                self.covariance.diagonal() if metric == "diagonal" else self.covariance
            ),
        )

        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, state.z

        def first(key):
            # Close enough to the mode to be finite, but apart, so that R-hat means something.
            start = self.mode + 0.1 * jax.random.normal(jax.random.fold_in(key, 1), self.mode.shape)
            return kernel.init(key, METRICS[metric], start, (), {})

        states = list(map(jax.jit(first), jax.random.split(jax.random.key(seed), CHAINS)))
        chunk = jax.jit(partial(jax.lax.scan, step, xs=None, length=CHUNK))
        return states, chunk.lower(states[0]).compile(_OPTIONS)

    def sample(self, metric, seconds, seed=1):
        """Draws shaped (chain, draw, coordinate), and the CPU seconds with warm-up."""
        states, chunk = self._compiled(metric, seed)
        began, rounds = time.process_time(), []
        while time.process_time() - began < seconds:
            states, positions = zip(*map(chunk, states), strict=True)
            rounds.append(np.stack(positions))
            if len(rounds) * CHUNK >= METRICS[metric] + MOST_DRAWS:
                break
        return np.hstack(rounds)[:, METRICS[metric] :], time.process_time() - began

    def named(self, draws):
        """Parameters and estimands, shaped (chain, draw). The peer is not charged for these."""
        with jax.enable_x64(True):
            rows = [jax.device_get(self._report(x)) for x in draws.astype(float)]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    @partial(jax.jit, static_argnums=0)
    def _report(self, chain):
        def one(standard):
            vector = self.precise.vector(standard)
            return self.precise.estimands(vector) | self.precise.parameters(vector)

        return jax.lax.map(one, chain)
