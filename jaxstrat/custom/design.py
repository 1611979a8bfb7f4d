"""A NumPyro model as the design of a study."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from numpyro import handlers

from jaxstrat.custom.target import LARGEST_DETERMINISTIC, element_names
from jaxstrat.errors import ModelError, as_texts, require_choice


class NumPyroDesign:
    """Run a model forwards. The sites named in `columns` are the table; the others are the truth.

    The model's arguments get the grid's factors of those names.
    """

    def __init__(self, model: Callable[..., Any], columns: Sequence[str]) -> None:
        if not callable(model):
            raise ModelError(f"NumPyroDesign takes a function, not {model!r}.")
        self.model, self.columns = model, as_texts("columns", columns)
        key = inspect.Parameter("_key", inspect.Parameter.POSITIONAL_ONLY)
        factors = inspect.signature(model).parameters.values()
        self.__signature__ = inspect.Signature([key, *factors])

    def __call__(self, key: Any, /, **factors: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        trace = handlers.trace(handlers.seed(self.model, key)).get_trace(**factors)
        values = {
            name: jnp.asarray(site["value"])
            for name, site in trace.items()
            if site["type"] in ("sample", "deterministic")
        }
        for name in self.columns:
            require_choice("site in the model called", name, values)
        columns = {name: values.pop(name) for name in self.columns}
        truth: dict[str, Any] = {}
        for name, value in values.items():
            if value.size <= LARGEST_DETERMINISTIC:
                truth |= zip(element_names({name: value.shape}), value.ravel(), strict=True)
        return columns, truth
