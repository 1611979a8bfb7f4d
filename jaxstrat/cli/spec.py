"""A TOML specification, whose tables mirror the constructors. It is data, and never runs code."""

import inspect
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import jaxstrat as js
from jaxstrat.errors import DataError, ModelError, as_texts, listed, require_choice

MODEL_SECTIONS = ("strata", "selection", "treatment", "outcome", "model", "priors", "windows")
_PRIORS = (
    "Normal", "StudentT", "Cauchy", "Laplace", "Logistic", "Uniform", "HalfNormal", "HalfCauchy",
    "Exponential", "Gamma", "InverseGamma", "LogNormal",
)  # fmt: skip
_FAMILIES = (
    "Gaussian", "StudentT", "LogNormal", "TruncatedNormal", "TruncatedLogNormal", "Poisson",
    "NegativeBinomial", "Bernoulli", "Categorical", "Ranking",
)  # fmt: skip


class Spec(NamedTuple):
    model: js.PrincipalStrata | js.Heckman | js.WindowBalance | js.RandomisationTest
    fit_options: dict[str, Any]
    file_options: dict[str, Any]

    def read(self, path: Path) -> pd.DataFrame:
        """The table, with headers that differ from the specification's only in case renamed."""
        table = js.read_table(path, **self.file_options)
        wanted = [*self.model.columns, self.fit_options.get("counts", "")]
        absent = {str(name).casefold(): name for name in wanted if name not in table.columns}
        uses = Counter(table.columns.str.casefold())
        spare = (
            name for name in table.columns if name not in wanted and uses[name.casefold()] == 1
        )
        table = table.rename(columns={name: absent.get(name.casefold(), name) for name in spare})
        if self.model.columns.isdisjoint(table.columns):
            raise DataError(
                f"{path} has none of the model's columns, only {listed(table.columns)}. If lines "
                "stand above the header, give their number as `skip_rows` in [data]."
            )
        return table


def read_spec(path: Path) -> Spec:
    document = read_toml(path, (*MODEL_SECTIONS, "fit", "data"))
    model = build_model(document)
    return Spec(
        model,
        checked("fit", document.get("fit", {}), model.fit, "table"),
        checked("data", document.get("data", {}), js.read_table, "path"),
    )


def read_toml(path: Path, sections: Collection[str]) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise ModelError(f"{path} is not valid TOML: {error}") from error
    require_sections(document, sections, str(path))
    return document


def require_sections(document: Mapping[str, Any], sections: Collection[str], place: str) -> None:
    for name, section in document.items():
        require_choice(f"section of {place} called", name, sections)
        if not all(isinstance(one, dict) for one in _repeats(name, section)):
            raise ModelError(f"In {place}, {name!r} must be a [{name}] section.")


def build_model(document: Mapping[str, Any]) -> Any:
    if "windows" in document:
        if other := set(MODEL_SECTIONS).intersection(document) - {"windows"}:
            raise ModelError(f"A check of [windows] takes no [{min(other)}] section.")
        checks = {"balance": js.WindowBalance, "randomisation": js.RandomisationTest}
        return _build("windows", document["windows"], "check", checks)
    families = {name: getattr(js, name) for name in _FAMILIES}
    sections = _repeats("outcome", document.get("outcome", {}))
    outcomes = [_build("outcome", section, "family", families) for section in sections]
    given = {"outcome": outcomes[0] if len(outcomes) == 1 else outcomes}
    is_selection = "selection" in document or "treatment" in document
    estimator: Any = js.Heckman if is_selection else js.PrincipalStrata
    given |= _probits(document) if is_selection else _strata(document)
    return estimator(**given, **checked("model", document.get("model", {}), estimator, *given))


def _repeats(name: str, section: Any) -> list[Any]:
    """Only [[outcome]], [[selection]] and [[grid]] may come several times."""
    repeated = name in ("outcome", "selection", "grid") and isinstance(section, list)
    return section if repeated else [section]


def _strata(document: Mapping[str, Any]) -> dict[str, Any]:
    if "strata" not in document:
        raise ModelError("The specification needs [strata], [selection] or [treatment].")
    designs = {"noncompliance": js.noncompliance, "truncation": js.truncation, "general": _general}
    return {
        "strata": _build("strata", document["strata"], "design", designs),
        "priors": {name: _prior(name, one) for name, one in document.get("priors", {}).items()},
    }


def _general(
    assigned: Any,
    intermediates: Any,
    rename: Any = None,
    union: Any = None,
    restrict: Any = (),
    drop: Any = (),
) -> js.Strata:
    """`Strata`, and then its methods in this order."""
    if not all(isinstance(one, dict | None) for one in (rename, union)):
        raise ModelError(
            "`rename` and `union` in [strata] must be tables, with a key for each name."
        )
    items = _tables("strata.intermediates", intermediates, js.Intermediate)
    strata = js.Strata(assigned, [js.Intermediate(**one) for one in items]).rename(rename or {})
    for name, members in (union or {}).items():
        strata = strata.union(name, *as_texts("union", members))
    for settings in _tables("strata.restrict", restrict, strata.restrict):
        strata = strata.restrict(**settings)
    return strata.drop(*as_texts("drop", drop))


def _tables(section: str, tables: Any, function: Callable[..., Any]) -> list[dict[str, Any]]:
    if not isinstance(tables, list | tuple) or not all(isinstance(one, dict) for one in tables):
        raise ModelError(f"`{section}` must be a list of tables.")
    return [checked(section, one, function) for one in tables]


def _probits(document: Mapping[str, Any]) -> dict[str, Any]:
    if other := {"strata", "priors"}.intersection(document):
        raise ModelError(f"A selection model takes no [{min(other)}] section.")
    selection, treatment = (
        [js.Bernoulli(**checked(name, one, js.Bernoulli)) for one in _repeats(name, document[name])]
        if name in document
        else []
        for name in ("selection", "treatment")
    )
    return {"selection": selection, "treatment": next(iter(treatment), None)}


def _prior(name: str, settings: Any) -> Any:
    from numpyro import distributions

    if not isinstance(settings, dict):
        raise ModelError(f'Write the prior {name!r} as {{ distribution = "Normal", scale = 1 }}.')
    choices = {kind: getattr(distributions, kind) for kind in _PRIORS}
    try:
        return _build(f"priors.{name}", settings, "distribution", choices)
    except ModelError:
        raise
    except (ValueError, TypeError) as error:
        raise ModelError(f"In the prior {name!r}: {error}") from error


def _build(section: str, settings: Mapping[str, Any], key: str, choices: Mapping[str, Any]) -> Any:
    """Call the constructor that `key` names, with the section's other keys."""
    if key not in settings:
        raise ModelError(f"[{section}] needs `{key}`, one of: {', '.join(choices)}.")
    require_choice(f"{key} in [{section}] called", settings[key], choices)
    constructor = choices[settings[key]]
    rest = {name: value for name, value in settings.items() if name != key}
    return constructor(**checked(section, rest, constructor))


def checked(
    section: str, settings: Mapping[str, Any], function: Callable[..., Any], *supplied: str
) -> dict[str, Any]:
    """`settings`, once they are known to suit `function`, which gets `supplied` from elsewhere."""
    signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    accepted = {k: v for k, v in signature.parameters.items() if k not in ("self", *supplied)}
    for name, value in settings.items():
        require_choice(f"key in [{section}] called", name, accepted)
        kinds = set(re.findall(r"\w+", str(accepted[name].annotation))) - {"class", "None"}
        if kinds <= {"str", "int", "bool"} and type(value).__name__ not in kinds:
            raise ModelError(
                f"`{name}` in [{section}] must be of type {kinds.pop()}, not {value!r}."
            )
    for name, parameter in accepted.items():
        if parameter.default is parameter.empty and name not in settings:
            raise ModelError(f"[{section}] needs `{name}`.")
    return dict(settings)
