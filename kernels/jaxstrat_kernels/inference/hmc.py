"""Hamiltonian trajectories within a mode and jumps between modes, as one Metropolis move."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxstrat_kernels.control import select
from jaxstrat_kernels.inference.atlas import Atlas, locate

LogDensity = Callable[[Array], tuple[Array, Array]]
# An energy error beyond this is a divergence. Stan's 1000 would miss funnels on short trajectories.
DIVERGENCE = 30.0
DIVERGENT_SHARE = 0.002  # of trajectories, beyond which the step is too long


class Chain(NamedTuple):
    position: Array
    log_density: Array
    gradient: Array
    whitened: Array  # (mode, parameter)
    log_belonging: Array  # (mode,)


class Outcome(NamedTuple):
    acceptance: Array
    diverged: Array


class Dice(NamedTuple):
    """The random numbers of one move."""

    momentum: Array
    origin: Array
    destination: Array
    threshold: Array


def place(atlas: Atlas, position: Array, log_density: Array, gradient: Array) -> Chain:
    return Chain(position, log_density, gradient, *locate(atlas, position))


def pick(uniform: Array, weights: Array) -> Array:
    """An index drawn in proportion to `weights`."""
    cumulative = jnp.cumsum(weights)
    return jnp.sum(cumulative <= uniform * cumulative[-1], dtype=jnp.int32)


def move(
    log_density: LogDensity,
    atlas: Atlas,
    dice: Dice,
    chain: Chain,
    angle: Array,
    steps: Array,
    jump: Array,
) -> tuple[Chain, Outcome]:
    """Take `steps` leapfrog steps or, if `jump`, the same whitened point in another mode.

    Kicks of tan(angle / 2) and drifts of sin(angle) rotate a standard normal's phase space by
    exactly `angle`. The energy error then comes only from the target's departure from its
    Gaussian, and one or two steps can cross a well-identified posterior.
    """
    origin = pick(dice.origin, jnp.exp(chain.log_belonging))
    appeal = jnp.exp(0.5 * atlas.log_weight)
    others = jnp.where(jnp.arange(len(appeal)) == origin, 0, appeal)
    destination = jnp.where(jump, pick(dice.destination, others), origin)
    root, centre = atlas.root[destination], atlas.centre[destination]
    angle, steps = jnp.where(jump, 0, angle), jnp.where(jump, 1, steps)
    kick, drift = jnp.tan(angle / 2), jnp.sin(angle)

    def leapfrog(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        whitened, momentum, force, *_rest = state
        momentum = momentum + kick * force
        whitened = whitened + drift * momentum
        position = centre + root @ whitened
        value, gradient = log_density(position)
        force = gradient @ root
        return whitened, momentum + kick * force, force, position, value, gradient

    start = (chain.whitened[origin], dice.momentum, chain.gradient @ root, *chain[:3])
    _, momentum, _, *end = lax.fori_loop(0, steps, leapfrog, start)
    proposal = place(atlas, *end)

    energy_gain = proposal.log_density - chain.log_density
    energy_gain += 0.5 * (dice.momentum @ dice.momentum - momentum @ momentum)
    energy_gain = jnp.where(jnp.isnan(energy_gain), -jnp.inf, energy_gain)
    # The Jacobian of a jump and the odds of proposing its reverse; they cancel within a mode.
    bonus = atlas.log_volume - jnp.log(appeal * jnp.maximum(appeal.sum() - appeal, 1e-30))
    arrival = (bonus + proposal.log_belonging)[destination]
    departure = (bonus + chain.log_belonging)[origin]
    accept = jnp.log(dice.threshold) < energy_gain + arrival - departure
    outcome = Outcome(jnp.exp(jnp.minimum(energy_gain, 0)), energy_gain < -DIVERGENCE)
    return select(accept, proposal, chain), outcome
