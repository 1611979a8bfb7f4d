"""A model's variants under weaker monotonicity and other priors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jaxstrat.errors import ModelError, as_texts
from jaxstrat.strata.priors import matching

if TYPE_CHECKING:
    from jaxstrat.strata.model import PrincipalStrata


def variants(model: "PrincipalStrata", relax: Any, priors: Any) -> dict[str, "PrincipalStrata"]:
    if relax is None and not priors:
        strata = model.strata
        relax = [name for name in strata.columns[1:] if strata.relax(name).names != strata.names]
    found = {"as stated": model}
    found |= {f"{name} not monotone": _relaxed(model, name) for name in as_texts("relax", relax)}
    sets = priors or {}
    if not isinstance(sets, Mapping) or not all(isinstance(x, Mapping) for x in sets.values()):
        raise ModelError('Name each set of `priors`, as in {"wide": {"membership[*]": prior}}.')
    if sets and model.method == "ml":
        raise ModelError("Maximum likelihood ignores priors, so it has no sensitivity to them.")
    for name, stated in sets.items():
        if name in found:
            raise ModelError(f"A set of priors cannot be called {name!r}.")
        # An exact name would otherwise beat the pattern that is meant to replace it.
        replaced = {key for pattern in stated for key in matching(pattern, list(model.priors))}
        kept = {key: prior for key, prior in model.priors.items() if key not in replaced}
        found[name] = replace(model, priors={**kept, **stated})
    if len(found) == 1:
        raise ModelError("There is no monotonicity to relax here, and no `priors` to compare.")
    return found


def _relaxed(model: "PrincipalStrata", intermediate: str) -> "PrincipalStrata":
    strata = model.strata.relax(intermediate)
    new = [name for name in strata.names if name not in model.strata.names]
    if not new:
        raise ModelError(f"No stratum is ruled out by the monotonicity of {intermediate!r} alone.")
    sequence = model.sequence
    if sequence is not None:
        placed = strata.numbers(*_flattened(sequence))
        rest = [name for number, name in enumerate(strata.names) if number not in placed]
        # A logit keeps its reference, which is last.
        sequence = [*rest, *sequence] if model.link == "logit" else [*sequence, *rest]
    return replace(model, strata=strata, sequence=sequence)


def _flattened(tree: Any) -> list[str]:
    return [tree] if isinstance(tree, str) else [leaf for one in tree for leaf in _flattened(one)]
