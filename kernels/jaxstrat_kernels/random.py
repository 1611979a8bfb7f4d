"""Random numbers that are cheap to compile and to draw. A key here is two raw 32-bit words."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxstrat_kernels.linalg import cholesky, solve_root, solve_transposed_root

MAX_LANES = 2**16


def offset_key(key: Array, first: Array | int, second: Array | int) -> Array:
    """Another key: by custom, `first` counts lanes and `second` counts time.

    Threefry is a block cipher, so neighbouring keys give unrelated streams. Adding to the words
    spares the compiler a copy of the cipher for each `split` or `fold_in`.
    """
    return key + jnp.array([first, second]).astype(key.dtype)


def generator(key: Array) -> Array:
    """The key in the form that `jax.random` takes."""
    return jax.random.wrap_key_data(key, impl="threefry2x32")


def block_generator(key: Array, block: Array) -> Array:
    return generator(offset_key(key, (block + 1) * MAX_LANES, 0))


def block_uniforms(key: Array, block: Array, count: int, like: Array) -> list[Array]:
    """`count` uniform draws on (0, 1) for each row of a block, two from each run of the cipher."""
    words = jax.random.bits(block_generator(key, block), (-(-count // 2) * len(like),), jnp.uint64)
    halves = [
        (lax.slice_in_dim(words, k // 2 * len(like), (k // 2 + 1) * len(like)) >> 32 * (k % 2))
        for k in range(count)
    ]
    return [
        (((half.astype(jnp.int32) & 2**23 - 1).astype(like.dtype)) + 0.5) / 2**23 for half in halves
    ]


def draw_coefficients(
    noise: Array, current: Array, gram: Array, score: Array, mean: Array, sd: Array
) -> Array:
    """From a normal regression's posterior. `score` is the terms times the current residuals."""
    root = cholesky(gram + jnp.diag(sd**-2))
    whitened = solve_root(root, (score + (mean - current) / sd**2)[:, None])
    return current + solve_transposed_root(root, whitened + noise[:, None])[:, 0]


GAMMA_TRIES = 12


def gamma(uniform: Array, shape: Array) -> Array:
    """Marsaglia and Tsang's (2000) method for shapes of 1 or more, from (2, try, ...) uniforms.

    Each try succeeds with probability above 0.95, so all fail less than once in 10^15.
    """
    normal = ndtri(uniform[0]).astype(shape.dtype)
    centre = shape - 1 / 3
    cube = (1 + normal / jnp.sqrt(9 * centre)) ** 3
    accepted = jnp.log(uniform[1]) < 0.5 * normal**2 + centre * (1 - cube + jnp.log(cube))
    return centre * jnp.take_along_axis(cube, jnp.argmax(accepted, 0)[None], 0)[0]
