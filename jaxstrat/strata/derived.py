"""Estimands that users declare, as functions of the others and of the parameters."""

import hashlib
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxstrat.data.expression import TRANSFORMS, Expression
from jaxstrat.engine.compiler import kernel_settings
from jaxstrat.errors import ModelError, unknown
from jaxstrat_kernels.strata.estimands import Estimands

Definition = str | Callable[[Mapping[str, Any]], Any]


class _Values(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise ModelError(unknown("estimand or parameter", name, self))


class _Arbitrary(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return jnp.asarray(zlib.crc32(name.encode()) / 2**32)


def check_definitions(definitions: Any) -> dict[str, Definition]:
    if not isinstance(definitions, Mapping) or not all(
        isinstance(name, str) and (isinstance(one, str) or callable(one))
        for name, one in definitions.items()
    ):
        raise ModelError("`estimands` must be a dict from names to functions or expressions.")
    return dict(definitions)


def declared(
    estimands: Estimands, definitions: Mapping[str, Definition], known: Sequence[str]
) -> Estimands:
    """`estimands`, with the `definitions` after them. Those may use the `known` names."""
    if not definitions:
        return estimands
    derive = partial(_derive, definitions, known)
    with kernel_settings():
        traced = jax.make_jaxpr(derive)(np.zeros(len(known)))
    # What a function reads may change while it stays the same object, so its trace identifies it.
    facts = [str(traced).encode(), *(np.asarray(one).tobytes() for one in traced.consts)]
    return Estimands(estimands.ratios, derive, hashlib.sha256(b"".join(facts)).hexdigest())


def probe(definitions: Mapping[str, Definition]) -> dict[str, float]:
    """Numbers that change if a definition does."""
    with kernel_settings():
        return dict(zip(definitions, map(float, _evaluate(definitions, _Arbitrary())), strict=True))


def _derive(definitions: Mapping[str, Definition], known: Sequence[str], vector: Array) -> Array:
    values = _evaluate(definitions, _Values(zip(known, vector, strict=True)))
    return jnp.stack(values).astype(vector.dtype)


def _parsed(text: str) -> Expression:
    try:
        return Expression.parse(text)
    except ModelError:
        raise ModelError(
            f"Cannot read {text!r}. Put names in backticks, and use only + - * / **, comparisons "
            f"and {', '.join(TRANSFORMS[:-1])}."
        ) from None


def _evaluate(definitions: Mapping[str, Definition], values: dict[str, Any]) -> list[Array]:
    for name, definition in definitions.items():
        try:
            if isinstance(definition, str):
                value = _parsed(definition).evaluate(values, jnp)
            else:
                value = definition(values)
            values[name] = jnp.asarray(value, float).reshape(())
        except ModelError as error:
            raise ModelError(f"In the estimand {name!r}: {error}") from None
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"The estimand {name!r} must give one number, by arithmetic and jax.numpy, "
                f"without `if`, NumPy or math. It failed with: {str(error).splitlines()[0]}"
            ) from error
    return [values[name] for name in definitions]
