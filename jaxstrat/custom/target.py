"""A NumPyro model as a target for mode search and sampling."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import init_to_feasible, init_to_sample
from numpyro.infer.util import constrain_fn, log_likelihood, potential_energy

from jaxstrat.errors import ModelError
from jaxstrat.results.tables import Names
from jaxstrat_kernels.random import generator, offset_key
from jaxstrat_kernels.status import Status

MAX_PARAMETERS = 1000
STARTS = 16
LARGEST_DETERMINISTIC = 100  # larger sites, such as a fitted value for each row, are not kept
Shapes = dict[str, tuple[int, ...]]


# Two targets are never equal: a function may read globals that have changed since the last fit.
@dataclass(frozen=True, eq=False)
class NumPyroTarget:
    model: Callable[[Mapping[str, Any]], Any]  # takes the columns
    unconstrained: Shapes
    latent: Shapes
    deterministic: Shapes

    @classmethod
    def of(
        cls, model: Callable[[Mapping[str, Any]], Any], columns: Mapping[str, Any]
    ) -> "NumPyroTarget":
        """Find the sites by tracing the model, without running it."""
        target = cls(model, {}, {}, {})

        def inspect() -> None:
            seeded = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_feasible)
            for name, site in handlers.trace(seeded).get_trace(columns).items():
                shape = jnp.shape(site["value"])
                if site["type"] == "deterministic" and math.prod(shape) <= LARGEST_DETERMINISTIC:
                    target.deterministic[name] = shape
                elif site["type"] == "sample" and not site["is_observed"]:
                    if site["fn"].is_discrete:
                        raise ModelError(f"The site {name!r} is discrete. Sum it out of the model.")
                    target.latent[name] = shape
                    target.unconstrained[name] = biject_to(site["fn"].support).inverse_shape(shape)

        jax.eval_shape(inspect)
        if not 1 <= target.size <= MAX_PARAMETERS:
            raise ModelError(
                f"The model has {target.size:,} parameters; it needs 1 to {MAX_PARAMETERS:,}."
            )
        return target

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.unconstrained.values()))

    @cached_property
    def names(self) -> Names:
        parameters = element_names(self.latent)
        everything = element_names(self.deterministic) + parameters
        return Names(everything, everything, parameters)

    def _sites(self, position: Array) -> dict[str, Array]:
        ends = np.cumsum([math.prod(shape) for shape in self.unconstrained.values()])
        parts = zip(self.unconstrained.items(), jnp.split(position, ends[:-1]), strict=True)
        return {name: values.reshape(shape) for (name, shape), values in parts}

    def starts(self, key: Array, data: Any) -> tuple[Array, Array]:
        """Half are drawn from the prior, which knows the model's scales, and half lie near 0."""
        keys = jax.random.split(generator(offset_key(key, 0, -2)), STARTS // 2 + 1)
        near = jax.random.uniform(keys[0], (STARTS, self.size), minval=-2, maxval=2).at[0].set(0)
        drawn = jax.vmap(self._from_prior, (0, None))(keys[1:], data)
        drawn = jnp.where(jnp.isfinite(drawn), drawn, near[STARTS // 2 :])
        return near.at[STARTS // 2 :].set(drawn), jnp.eye(self.size)

    def _from_prior(self, key: Array, data: Any) -> Array:
        model = handlers.substitute(handlers.seed(self.model, key), substitute_fn=init_to_sample)
        sites = handlers.trace(model).get_trace(data)
        values = (biject_to(sites[k]["fn"].support).inv(sites[k]["value"]) for k in self.latent)
        return jnp.concatenate([jnp.ravel(value) for value in values])

    def log_density(self, position: Array, data: Any) -> tuple[Array, Array]:
        return jax.value_and_grad(
            lambda point: -potential_energy(self.model, (data,), {}, self._sites(point))
        )(position)

    def log_prior(self, position: Array, data: Any) -> Array:
        """Observed sites and factors count as the likelihood."""
        latent = handlers.block(self.model, hide_fn=lambda site: site.get("is_observed", False))
        return -potential_energy(latent, (data,), {}, self._sites(position))

    def loglik(self, position: Array, log_density: Array, data: Any) -> Array:
        values = constrain_fn(self.model, (data,), {}, self._sites(position))
        terms = log_likelihood(self.model, values, data, batch_ndims=0)
        return sum((jnp.sum(term) for term in terms.values()), jnp.zeros(()))

    def report(self, position: Array, data: Any, key: Array | None = None) -> Array:
        values = constrain_fn(
            self.model, (data,), {}, self._sites(position), return_deterministic=True
        )
        sites = (*self.deterministic, *self.latent)
        return jnp.concatenate([jnp.ravel(values[name]).astype(float) for name in sites])

    def trouble(self, position: Array, flat: Array, data: Any) -> Array:
        return jnp.array(Status.OK.value)


def element_names(shapes: Shapes) -> list[str]:
    return [
        f"{name}[{', '.join(map(str, index))}]" if index else name
        for name, shape in shapes.items()
        for index in np.ndindex(shape)
    ]
