"""Fisher's randomisation test of a difference in means, in every window at once."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxstrat_kernels.control import when
from jaxstrat_kernels.random import generator, offset_key
from jaxstrat_kernels.stage import Pass


class Data(NamedTuple):
    """Each row is one unit."""

    inside: Array  # (row, window)
    above: Array  # (row,)
    values: Array  # (row, term)


@dataclass(frozen=True)
class Permutations(Pass):
    """Its result is the number of assignments as extreme as the real one, by (term, window)."""

    count: int
    label: ClassVar[str] = "Permuting"

    def run(self, key: Array, data: Data, earlier: None) -> Array:
        """Units are dealt out in turn, which keeps the margins fixed and needs no sorting."""
        inside = 1.0 * data.inside
        size, treated = inside.sum(0), data.above @ inside

        def deal(row: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            def place(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                left, wanted, totals = state
                uniform = jax.random.uniform(generator(offset_key(key, 0, row)), (self.count,))
                chosen = inside[row, :, None] * (uniform * left[:, None] < wanted)
                totals = totals + data.values[row, :, None, None] * chosen
                return left - inside[row], wanted - chosen, totals

            return when(data.inside[row].any(), place, carry)

        wanted = jnp.repeat(treated[:, None], self.count, 1)
        start = size, wanted, jnp.zeros((data.values.shape[1], *wanted.shape))
        totals = jax.lax.fori_loop(0, len(inside), deal, start)[2]

        # With fixed margins, the difference in means is a multiple of this total less its mean.
        expected = data.values.T @ inside * treated / size
        observed = jnp.abs((data.values.T * data.above) @ inside - expected)
        rounding = 1e-11 * jnp.abs(data.values.T) @ inside  # ties count as extreme
        return jnp.sum(
            jnp.abs(totals - expected[..., None]) >= (observed - rounding)[..., None], -1
        )
