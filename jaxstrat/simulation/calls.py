"""Calling users' functions with just the arguments that they name."""

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import jax

from jaxstrat.errors import ModelError, listed


def names_taken(
    function: Callable[..., Any],
    what: str,
    positional: int,
    factors: Collection[str],
    extra: str = "",
) -> list[str]:
    """Which of the `factors`, and the `extra`, it takes after its `positional` arguments."""
    parameters = list(inspect.signature(function).parameters.values())
    rest = parameters[positional:]
    named = [p for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    offered = [*factors, extra]
    if len(parameters) < positional and not any(p.kind == p.VAR_POSITIONAL for p in parameters):
        raise ModelError(f"{what} must take at least {positional} positional arguments.")
    if absent := [p.name for p in named if p.default is p.empty and p.name not in offered]:
        raise ModelError(
            f"{what} needs {listed(absent)}, but the factors are {listed(factors) or 'none'}."
        )
    takes_all = any(p.kind == p.VAR_KEYWORD for p in rest)
    return [x for x in offered if x in (p.name for p in named) or (takes_all and x in factors)]


@contextmanager
def tracing(what: str, remedy: str) -> Iterator[None]:
    """Say why a function could not be compiled."""
    try:
        yield
    except (TypeError, IndexError) as error:
        from_jax = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
        if not from_jax and "trace" not in str(error).lower():
            raise
        raise ModelError(
            f"{what} is compiled, so it must use jax.numpy, and no shape or `if` may depend on "
            f"random numbers or on the grid's floats. {remedy} JAX says: "
            f"{str(error).splitlines()[0]}"
        ) from error
