"""Normal responses that are confined between two limits."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from jaxstrat_kernels import normal
from jaxstrat_kernels.families.family import Family, Rule
from jaxstrat_kernels.families.gaussian import Gaussian
from jaxstrat_kernels.links import Factor

_EXPONENTIAL = -10.0  # a tail beyond this is drawn as an exponential, since its mass underflows


class Window(NamedTuple):
    """An interval of a standard normal, mirrored if need be so that its middle is negative."""

    side: Array  # -1 if mirrored
    far: Array
    near: Array
    mass: Factor
    at_far: Array  # the density there, over the mass
    at_near: Array


@dataclass(frozen=True)
class TruncatedNormal(Family):
    lower: Any = None  # finite, however far away
    upper: Any = None

    @property
    def widest(self) -> Array:
        """A larger scale counts as this one: the density is flat, and its mass would cancel."""
        return 100 * (self.upper - self.lower)

    def window(self, index: Array, inverse_scale: Array) -> Window:
        low, high = (self.lower - index) * inverse_scale, (self.upper - index) * inverse_scale
        mirrored = low + high > 0
        far, near = jnp.where(mirrored, -high, low), jnp.where(mirrored, -low, high)
        # In a tail, the density at the nearer limit goes into the exponent.
        in_tail = near < 0
        exponent = jnp.where(in_tail, -0.5 * near * near, 0)
        at_far, at_near = (
            normal.DENSITY_AT_ZERO * jnp.exp(-0.5 * x * x - exponent) for x in (far, near)
        )
        beyond = at_near * normal.mills_ratio(jnp.where(in_tail, -near, near))
        mass = jnp.where(in_tail, beyond, 1 - beyond) - at_far * normal.mills_ratio(-far)
        side = jnp.where(mirrored, -1, jnp.ones_like(mass))
        return Window(side, far, near, Factor(mass, exponent), at_far / mass, at_near / mass)

    def factor(
        self, response: Array, observed: Array, index: Array, inverse_scale: Array
    ) -> tuple[Factor, Array, Array]:
        free = inverse_scale * self.widest > 1
        inverse_scale = jnp.where(free, inverse_scale, 1 / self.widest)
        whole, index_score, scale_score = Gaussian().factor(
            response, observed, index, inverse_scale
        )
        side, far, near, mass, at_far, at_near = self.window(index, inverse_scale)
        density = Factor(
            jnp.where(observed > 0, inverse_scale / mass.mantissa, 1),
            whole.exponent - observed * mass.exponent,
        )
        index_score -= side * (at_far - at_near) * inverse_scale
        return density, index_score, jnp.where(free, scale_score - far * at_far + near * at_near, 0)

    def mean(self, index: Array, scale: Array) -> Array:
        scale = jnp.minimum(scale, self.widest)
        window = self.window(index, 1 / scale)
        mean = index + scale * window.side * (window.at_far - window.at_near)
        return jnp.clip(mean, self.lower, self.upper)

    def draw(self, key: Array, index: Array, scale: Array) -> Array:
        return self._invert(jax.random.uniform(key, index.shape, index.dtype), index, scale)

    def rule(self, index: Array, scale: Array) -> Rule:
        def node(step: Array) -> tuple[Array, Array]:
            return self._invert(normal.both_tails(step)[0], index, scale), normal.density(step)

        return Rule(np.linspace(-4.8, 4.8, 20), node)

    def _invert(self, uniform: Array, index: Array, scale: Array) -> Array:
        scale, info = jnp.minimum(scale, self.widest), jnp.finfo(index.dtype)
        side, far, near, mass, *_ = self.window(index, 1 / scale)
        below = normal.both_tails(far)[0] + uniform * mass.mantissa * jnp.exp(mass.exponent)
        distance = jnp.maximum(-near, 1)
        rate = distance + 2 / distance  # which matches the tail's mean
        remote = near + jnp.log(uniform + (1 - uniform) * jnp.exp(rate * (far - near))) / rate
        central = ndtri(jnp.clip(below, 1e-30, 1 - info.epsneg))
        standard = jnp.where(near < _EXPONENTIAL, remote, central)
        return jnp.clip(index + scale * side * standard, self.lower, self.upper)
