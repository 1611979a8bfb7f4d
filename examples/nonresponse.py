"""A synthetic trial in which those with high outcomes respond less, for nonresponse.toml."""

import jax
import jax.numpy as jnp


def design(key, n, rho):
    reminder, coin, u, v = jax.random.normal(key, (4, n))
    t = coin > 0
    q = -0.3 + reminder + t + u > 0
    y = t + rho * u + jnp.sqrt(1 - rho**2) * v
    return {"reminder": reminder, "t": t, "q": q, "y": jnp.where(q, y, jnp.nan)}, {"effect": 1.0}


def respondents(data):
    """The difference in means among those who answer."""
    arms = [data["q"] & data["t"], data["q"] & ~data["t"]]
    treated, control = (data["y"].mean(where=arm) for arm in arms)
    variance = sum(data["y"].var(where=arm, ddof=1) / arm.sum() for arm in arms)
    return {"effect": (treated - control, jnp.sqrt(variance))}
