"""R-hat and bulk ESS (Vehtari and others 2021) for a buffer that is only partly filled."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtr

SUPERCHAINS = 8  # beyond this many chains, R-hat is nested
_SUBSAMPLE = 256
_MAX_LAG = 256  # chains that need more are far short of any ESS that fits in the buffer
_KNOTS = np.linspace(-2.5, 2.5, 11)


def diagnose(draws: Array, filled: Array) -> tuple[Array, Array]:
    """R-hat and ESS of each quantity in `draws[:, :filled]`, shaped (quantity, draw, chain).

    Both are NaN for a constant. One quantity at a time fits the cache, and needs only its own lags.
    """
    return lax.map(lambda one: _diagnose_one(one, filled // 2), draws)


def _diagnose_one(draws: Array, length: Array) -> tuple[Array, Array]:
    # Both halves side by side, with room below them for the lags.
    room = min(_MAX_LAG, len(draws) // 2)
    rows = len(draws) // 2 + room
    padded = jnp.pad(draws, ((0, room), (0, 0)))
    halves = jnp.hstack([padded[:rows], lax.dynamic_slice_in_dim(padded, length, rows)])
    present = (jnp.arange(rows) < length).astype(jnp.float32)
    # Only the scores fit float32: a scale with a heavy-tailed prior can span 100 decades.
    count, scores = length.astype(jnp.float32), _normal_scores(halves, length).astype(jnp.float32)

    mean, square, size = (present @ x / count for x in (scores, scores**2, jnp.abs(scores)))
    within = (square - mean**2) * count / (count - 1)
    folded_within = (square - size**2) * count / (count - 1)
    r_hat = jnp.fmax(_r_hat(mean, within, count), _r_hat(size, folded_within, count))
    ess = _ess(present[:, None] * (scores - mean), mean, within.mean(), count, room)
    constant = jnp.sum(present @ (halves != draws[0, 0]).astype(jnp.float32)) == 0
    return jnp.where(constant, jnp.nan, r_hat), jnp.where(constant, jnp.nan, ess)


def _normal_scores(draws: Array, length: Array) -> Array:
    """Rank normalisation, interpolated between a few quantiles, since XLA sorts slowly."""
    number = jnp.arange(_SUBSAMPLE)
    subsample = draws[number * length // _SUBSAMPLE, number % draws.shape[1]]
    quantiles = jnp.sort(subsample)[(ndtr(_KNOTS) * _SUBSAMPLE).astype(int)]
    slopes = 1 / jnp.maximum(jnp.diff(quantiles), jnp.finfo(draws.dtype).tiny)
    passed = sum(
        jnp.clip((draws - quantiles[knot]) * slopes[knot], 0, 1) for knot in range(len(slopes))
    )
    return float(_KNOTS[0]) + float(_KNOTS[1] - _KNOTS[0]) * jnp.asarray(passed)


def _r_hat(mean: Array, variance: Array, length: Array) -> Array:
    """Split R-hat for a few chains; for many, the nested R-hat of Margossian and others (2024)."""
    if len(mean) <= 2 * SUPERCHAINS:
        return jnp.sqrt(1 - 1 / length + mean.var(ddof=1) / variance.mean())
    # Chain c belongs to superchain c % SUPERCHAINS, and so do both of its halves.
    nested = mean.reshape(-1, SUPERCHAINS)
    within = nested.var(0, ddof=1).mean() + variance.mean()
    return jnp.sqrt(1 + nested.mean(0).var(ddof=1) / within)


def _ess(centred: Array, mean: Array, within: Array, length: Array, room: int) -> Array:
    """Geyer's initial monotone sequence. Chains that mix well need only a few lags."""
    longest, total = len(centred) - room, length * len(mean)
    pooled = within * (length - 1) / length + mean.var(ddof=1)

    def add_pair(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        lag, previous, running = carry
        even, odd = (lax.dynamic_slice_in_dim(centred, lag + k, longest) for k in (0, 1))
        covariance = jnp.vdot(centred[:longest], even + odd) / total
        pair = jnp.clip(jnp.nan_to_num(2 - (2 * within - covariance) / pooled), 0, previous)
        return lag + 2, pair, running + pair

    *_, running = lax.while_loop(
        lambda carry: (carry[0] < jnp.minimum(length - 2, room)) & (carry[1] > 0) & (pooled > 1e-5),
        add_pair,
        (jnp.array(0), jnp.full_like(within, 2), jnp.zeros_like(within)),
    )
    return total / jnp.maximum(2 * running - 1, 1 / jnp.log10(total))
