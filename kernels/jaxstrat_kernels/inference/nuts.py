"""BlackJAX's No-U-Turn sampler, run in the coordinates of the mode that a chain is in."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.control import select
from jaxstrat_kernels.inference.atlas import Atlas
from jaxstrat_kernels.inference.hmc import Chain, LogDensity, Outcome, pick, place
from jaxstrat_kernels.random import generator


def with_known_gradient(log_density: LogDensity) -> jax.custom_jvp:
    """Let libraries that differentiate a density use the gradient that comes with it."""
    scalar = jax.custom_jvp(lambda position: log_density(position)[0])

    @scalar.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, gradient = log_density(*primals)
        return value, gradient @ tangents[0]

    return scalar


def move(
    log_density: LogDensity, atlas: Atlas, key: Array, chain: Chain, step_size: Array
) -> tuple[Chain, Outcome]:
    """NUTS is reversible, so its draw is a proposal that needs only the ratio of the r_k."""
    import blackjax

    choice_key, tree_key = jax.random.split(generator(key))
    choice, threshold = jax.random.uniform(choice_key, (2,))
    mode = pick(choice, jnp.exp(chain.log_belonging))
    root, centre = atlas.root[mode], atlas.centre[mode]
    scalar = with_known_gradient(log_density)
    end, info = blackjax.nuts.build_kernel()(
        tree_key,
        blackjax.mcmc.hmc.HMCState(chain.whitened[mode], chain.log_density, chain.gradient @ root),
        lambda whitened: scalar(centre + root @ whitened),
        step_size,
        jnp.ones_like(centre),
    )
    gradient = end.logdensity_grad @ atlas.whiten[mode]
    proposal = place(atlas, centre + root @ end.position, end.logdensity, gradient)
    accept = jnp.log(threshold) < (proposal.log_belonging - chain.log_belonging)[mode]
    return select(accept, proposal, chain), Outcome(info.acceptance_rate, info.is_divergent)
