"""A strata model as a NumPyro model, around the kernels' own log density."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpyro
from numpyro import distributions

from jaxstrat_kernels.inference.nuts import with_known_gradient
from jaxstrat_kernels.strata.model import Data
from jaxstrat_kernels.strata.target import StrataTarget


def as_numpyro(target: StrataTarget, data: Data, names: Sequence[str]) -> Callable[[], None]:
    def model() -> None:
        arrays = jax.tree.map(jnp.asarray, data)
        flat = distributions.ImproperUniform(distributions.constraints.real, (), (len(data.frame),))
        position = numpyro.sample("coordinates", flat)
        log_density = with_known_gradient(partial(_log_density, target, data=arrays))
        numpyro.factor("log_density", log_density(position) + arrays.units.loglik_shift)
        for name, value in zip(names, _report(target, position, arrays), strict=True):
            numpyro.deterministic(name, value)

    return model


# NumPyro first runs a model outside any jit, where each operation would compile by itself.
_log_density = jax.jit(StrataTarget.log_density, static_argnums=0)
_report = jax.jit(StrataTarget.report, static_argnums=0)
