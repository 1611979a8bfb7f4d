"""Rows cut into blocks of a few fixed sizes, so that similar tables share compiled code."""

from typing import Any, NamedTuple

import jax

from jaxstrat_kernels.blocks import Blocks


class Blocking(NamedTuple):
    blocks: int
    size: int

    @classmethod
    def of(cls, rows: int) -> "Blocking":
        # A CPU wants a block's temporaries in its cache; an accelerator wants few, large kernels.
        size = 1024 if jax.default_backend() == "cpu" else 2**17
        size *= 2 if rows > 16 * size else 1
        if rows <= 2 * size:
            return cls(1, _round_up(rows, 16 if rows <= 16 else 64))
        return cls(_round_up(-(-rows // size), 1), size)

    def split(self, values: Any, dtype: Any) -> Any:
        """From (..., row) to (block, ..., row), padded with zeros."""
        xp = values.__array_namespace__()
        *leading, rows = values.shape
        zeros = xp.zeros((*leading, self.blocks * self.size - rows), dtype)
        padded = xp.concatenate([values.astype(dtype, copy=False), zeros], axis=-1)
        return padded.reshape(*leading, *self).transpose(-2, *range(len(leading)), -1)

    def blocks_of(self, rows: Any, dtype: Any) -> Blocks:
        """A tree of arrays, whose first member is the rows' weight."""
        used = rows[0].__array_namespace__().asarray(-(-len(rows[0]) // self.size))
        return Blocks(jax.tree.map(lambda values: self.split(values, dtype), rows), used)


def _round_up(number: int, least_step: int) -> int:
    """The next of four sizes in each doubling."""
    step = max(least_step, 2 ** (number.bit_length() - 3))
    return int(-(-number // step) * step)
