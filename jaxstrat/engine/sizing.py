"""The size of a batch: what a CPU's cache holds, or what a GPU needs and has room for."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import jax
import psutil
from jax.extend.core import subjaxprs

from jaxstrat.errors import ModelError

# In numbers evaluated at once. An iterated model keeps many temporaries and comes back to them.
# Code that passes over its data once does better to spread the cost of a call over more.
_CPU_WIDTH, _CPU_SINGLE_PASS_WIDTH, _ACCELERATOR_WIDTH = 2**13, 2**19, 2**24
_COPIES = 16  # of its largest array that a member may keep alive
# Batches of these can hang on a CPU: see `jaxstrat_kernels.linalg`.
_FACTORISATIONS = frozenset(
    ["cholesky", "triangular_solve", "lu", "eig", "eigh", "svd", "qr", "geqrf", "geqp3"]
)
_DRAWS = frozenset(["random_bits", "random_gamma", "threefry2x32"])


class Footprint(NamedTuple):
    """What one member of a batch needs."""

    width: int  # numbers evaluated at once
    nbytes: int  # of its largest array
    iterated: bool = False
    factorises: bool = False
    draws: bool = False  # random numbers

    @classmethod
    def of(cls, function: Callable[..., Any], *arguments: Any) -> "Footprint":
        traced = jax.make_jaxpr(function)(*arguments).jaxpr
        equations = list(_equations(traced))
        variables = [*traced.invars, *(one for step in equations for one in step.outvars)]
        arrays = [one.aval for one in variables if hasattr(one.aval, "shape")]
        return cls(
            max((array.size for array in arrays), default=1),
            max((array.size * array.dtype.itemsize for array in arrays), default=1),
            factorises=any(step.primitive.name in _FACTORISATIONS for step in equations),
            draws=any(step.primitive.name in _DRAWS for step in equations),
        )

    def members(self, device: Any, most: float) -> int:
        """A power of two, so that few sizes are ever compiled."""
        width = _CPU_WIDTH if self.iterated else _CPU_SINGLE_PASS_WIDTH
        width = width if device.platform == "cpu" else _ACCELERATOR_WIDTH
        room = memory(device) / (_COPIES * self.nbytes)
        return 2 ** int(math.log2(max(1, min(width / self.width, room, most))))

    def require_room(self, device: Any, what: str) -> None:
        if 2 * self.nbytes > memory(device):
            raise ModelError(
                f"One replication of {what} holds an array of {self.nbytes / 1e9:,.1f} GB, too "
                f"much for this device's {memory(device) / 1e9:,.1f} GB. Make the sample smaller."
            )


@cache
def memory(device: Any) -> int:
    if device.platform == "cpu":
        return psutil.virtual_memory().total
    return device.memory_stats()["bytes_limit"]


def _equations(jaxpr: Any) -> Iterator[Any]:
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from _equations(inner)
