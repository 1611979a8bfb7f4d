"""Small synthetic designs, and estimators for them."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxstrat as js


def normal(key, n, mu):
    return {"y": mu + jax.random.normal(key, (n,))}, {"mean": mu}


def mean(data):
    y = data["y"]
    return {"mean": (y.mean(), y.std(ddof=1) / np.sqrt(len(y)))}


def median(data):
    return {"mean": jnp.median(data["y"])}


def study(out=None, design=normal, **changes):
    settings = {"grid": {"n": 10, "mu": [0, 0.5]}, "estimators": {"mean": mean}, "replications": 40}
    return js.simulate(design, out=out, **settings | changes)


def selected(key, n, rho=-0.5):
    x, z, u, v, w, g = jax.random.normal(key, (6, n))
    t, group = w > 0, (g > -0.4).astype(int) + (g > 0.4)
    q = 0.3 + 0.5 * x + z + 0.5 * t + u > 0
    y = 1 + x + t + 0.3 * group + rho * u + jnp.sqrt(1 - rho**2) * v
    columns = {"x": x, "z": z, "t": t, "q": q, "y": jnp.where(q, y, jnp.nan), "group": group}
    columns["site"] = 1000 + 7 * (jnp.arange(n) % 40)
    levels = {"group": ["low", "middle", "high"]}
    return js.Rows(columns, present=jnp.arange(n) >= 3, levels=levels), {"outcome[t]": 1.0}


def noncompliant(key, n):
    """A table of random size, whose arms have names."""
    x, u, v, w, kept = jax.random.normal(key, (5, n))
    z, stratum = w > 0, (u > -0.7).astype(int) + (u > 0.7)
    y = jnp.array([-2.0, 0, 3])[stratum] + (stratum == 1) * z + 0.5 * x + v
    columns = {"x": x, "arm": z, "d": jnp.where(stratum == 1, z, stratum == 2), "y": y}
    rows = js.Rows(columns, present=kept > -1, levels={"arm": ["placebo", "active"]})
    return rows, {"effect[complier]": 1.0}


def strata(**settings):
    return js.PrincipalStrata(
        js.noncompliance(assigned=("arm", "active"), received="d"),
        js.Gaussian("y ~ x", scale="shared"),
        membership="~ 1",
        exclusion=["never", "always"],
        **settings,
    )
