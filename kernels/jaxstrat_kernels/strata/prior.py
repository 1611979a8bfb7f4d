"""The prior density, and the map that keeps parameters within their limits."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.strata.model import Box, Data, Model, Prior


def in_user_units(model: Model, vector: Array, data: Data) -> Array:
    affine = data.units.matrix @ vector + data.units.shift
    first = model.first_scale
    values = jnp.concatenate([affine[:first], jnp.exp(affine[first:])])
    # Rounding must not make a fixed parameter seem to vary.
    return (
        values
        if data.box is None
        else jnp.where(jnp.isnan(data.box.stated), values, data.box.stated)
    )


def default_terms(model: Model, vector: Array, prior: Prior) -> Array:
    """The default prior's log density, parameter by parameter."""
    first = model.first_scale
    standard = (vector[:first] - prior.mean) / prior.sd
    normal = -0.5 * standard**2 - jnp.log(math.sqrt(2 * math.pi) * prior.sd)
    scales = [
        equation.family.log_scale_prior(vector[span], prior.residual_variance[k])
        for k, (equation, span) in enumerate(zip(model.equations, model.scale_spans, strict=True))
    ]
    return jnp.concatenate([normal, *scales])


def log_prior(model: Model, vector: Array, data: Data) -> Array:
    """The density of the standardised parameters; with a user's priors, up to a constant."""
    total = jnp.sum(jnp.where(data.prior.is_default, default_terms(model, vector, data.prior), 0))
    for numbers, distribution in data.prior.custom:
        values = in_user_units(model, vector, data)[numbers]
        jacobian = jnp.where(numbers >= model.first_scale, vector[numbers], 0)
        total += jnp.sum(distribution.log_prob(values) + jacobian)
    return total


def constrain(position: Array, box: Box | None) -> tuple[Array, Array]:
    """Parameters within the box, and the log Jacobian of the map, up to a constant."""
    if box is None:
        return position, jnp.zeros((), position.dtype)
    has_lower, has_upper = jnp.isfinite(box.lower), jnp.isfinite(box.upper)
    lower, upper = jnp.where(has_lower, box.lower, 0), jnp.where(has_upper, box.upper, 0)
    rising, falling = jax.nn.softplus(position), jax.nn.softplus(-position)
    value = jnp.select(
        [has_lower & has_upper, has_lower, has_upper],
        [lower + (upper - lower) * jax.nn.sigmoid(position), lower + rising, upper - falling],
        position,
    )
    value = jnp.concatenate([value, box.fixed])
    for number, functions in enumerate(box.floors):
        value = value.at[number].add(jnp.max(functions @ value, initial=0))
    return box.inverse @ value, -jnp.sum(has_lower * falling + has_upper * rising)


def unconstrain(vector: Array, box: Box | None, margin: float = 0.0) -> Array:
    """The inverse of `constrain`, after moving the point `margin` inside the box."""
    if box is None:
        return vector
    value = _above_floors(vector, box)[: len(box.lower)]
    least = margin * jnp.minimum(box.upper - box.lower, 1)
    above, below = jnp.maximum(value - box.lower, least), jnp.maximum(box.upper - value, least)
    has_lower, has_upper = jnp.isfinite(box.lower), jnp.isfinite(box.upper)
    return jnp.select(
        [has_lower & has_upper, has_lower, has_upper],
        [jnp.log(above / below), _softplus_inverse(above), -_softplus_inverse(below)],
        value,
    )


def _above_floors(vector: Array, box: Box) -> Array:
    value = box.matrix @ vector
    return value.at[: len(box.floors)].subtract(jnp.max(box.floors @ value, 1, initial=0))


def _softplus_inverse(x: Array) -> Array:
    return x + jnp.log(-jnp.expm1(-x))


def is_inside(vector: Array, box: Box | None) -> Array:
    if box is None:
        return jnp.array(True)
    value, fixed = jnp.split(_above_floors(vector, box), [len(box.lower)])
    return jnp.all((box.lower < value) & (value < box.upper)) & jnp.allclose(
        fixed, box.fixed, 0, 1e-9
    )
