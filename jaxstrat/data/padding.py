"""Rows cut into blocks of a few fixed sizes, so that similar tables share compiled code."""

from typing import Any, NamedTuple

import jax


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
        spare = self.blocks * self.size - values.shape[-1]
        padded = xp.pad(values.astype(dtype), [(0, 0)] * (values.ndim - 1) + [(0, spare)])
        return xp.moveaxis(padded.reshape(*values.shape[:-1], self.blocks, self.size), -2, 0)


def _round_up(number: int, least_step: int) -> int:
    """The next of four sizes in each doubling."""
    step = max(least_step, 2 ** (number.bit_length() - 3))
    return int(-(-number // step) * step)
