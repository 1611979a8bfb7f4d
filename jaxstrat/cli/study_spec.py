"""A study as TOML. A design is code, so this specification may name functions to run."""

import dataclasses
import pkgutil
import runpy
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jaxstrat as js
from jaxstrat.cli.spec import MODEL_SECTIONS, build_model, checked, read_toml, require_sections
from jaxstrat.errors import ModelError, require_choice

_METHOD_KEYS = [field.name for field in dataclasses.fields(js.Method)[1:]]
_FROM_COMMAND = ("out", "client", "shard", "time_limit", "progress")


def read_study(path: Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `simulate`."""
    document, find = read_toml(path, ("study", "grid", "estimators")), _finder(path.parent)
    settings = document.get("study", {}) | overrides
    settings = checked("study", settings, js.simulate, "grid", "estimators", *_FROM_COMMAND)
    estimators = {}
    for name, section in document.get("estimators", {}).items():
        try:
            estimators[name] = _method(section, find)
        except ModelError as error:
            raise ModelError(f"In the estimator {name!r}: {error}") from None
    found = {"design": find(settings["design"]), "estimators": estimators}
    return settings | found | {"grid": document.get("grid")}


def _method(section: Any, find: Callable[[Any], Any]) -> js.Method:
    if not isinstance(section, dict):
        raise ModelError("It must be a section of its own, [estimators.name].")
    model = {name: part for name, part in section.items() if name in MODEL_SECTIONS}
    require_sections(model, MODEL_SECTIONS, "an estimator")
    rest = {name: value for name, value in section.items() if name not in (*model, "function")}
    for name in rest:
        require_choice("key called", name, [*_METHOD_KEYS, "function", *MODEL_SECTIONS])
    options = checked("estimators", rest, js.Method, "estimator")
    if bool(model) == ("function" in section):
        raise ModelError("Give either `function` or a model's sections, such as [outcome].")
    return js.Method(build_model(model) if model else find(section["function"]), **options)


def _finder(folder: Path) -> Callable[[Any], Any]:
    """Look "file.py:name" up beside the specification, and "module:name" among the packages."""

    sys.path.append(str(folder.resolve()))  # so that a file can import its neighbours

    # What a file defines in this way is sent to a cluster's workers whole, so they need no copy.
    @cache
    def contents(file: str) -> dict[str, Any]:
        return runpy.run_path(str(folder / file))

    def find(address: Any) -> Any:
        home, _, name = str(address).rpartition(":")
        if not home:
            raise ModelError(
                f'Write a function as "file.py:name" or "module:name", not {address!r}.'
            )
        try:
            defined = contents(home) if home.endswith(".py") else vars(pkgutil.resolve_name(home))
        except ImportError as error:
            raise ModelError(f"Cannot load {address!r}: {error}.") from error
        require_choice(f"name in {home} called", name, [x for x in defined if x[:2] != "__"])
        return defined[name]

    return find
