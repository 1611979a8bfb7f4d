"""Every estimand of a strata model by name, as a ratio of the kernels' totals."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from jaxstrat.strata.algebra import EVERYONE
from jaxstrat.strata.cells import Cell
from jaxstrat.strata.layout import Layout, Regression, indexed
from jaxstrat_kernels.strata.estimands import Ratio

Named = Iterator[tuple[str, Ratio]]
Sum = list[tuple[int, float]]  # (place among the totals, weight); empty for a total of 0


def ratios(layout: Layout, whole_sample: bool) -> list[tuple[str, Ratio]]:
    """Shares, then each outcome's means and effects, then those of the intermediates."""
    strata = layout.strata
    singles = {name: (number,) for number, name in enumerate(strata.names)}
    unions = strata.unions | ({EVERYONE: tuple(range(len(singles)))} if whole_sample else {})
    named = list(_shares(strata.names, singles | unions))
    for regression in layout.regressions:
        for measure, weights in regression.outcome.measures.items():
            sums = _outcome_sums(layout, regression, weights)
            named += _contrasts(
                layout.short(measure), sums, singles | unions, regression.cells.excluded
            )
    for position, name in enumerate(strata.columns[1:]):
        sums = {
            (number, arm): [(number, 1.0)] * int(value)
            for number, stratum in enumerate(strata.members)
            for arm, value in enumerate(stratum.pairs[position])
            if value != "*"
        }
        named += (pair for pair in _contrasts(name, sums, unions) if _varies(pair[1]))
    return named


def _shares(names: Sequence[str], sets: Mapping[str, tuple[int, ...]]) -> Named:
    everyone = tuple(range(len(names)))
    for name, members in sets.items():
        if members != everyone:
            yield f"share[{name}]", Ratio(tuple((k, 1.0) for k in members), everyone)
    for name, members in sets.items():
        if 1 < len(members) < len(names):
            yield from (
                (f"share[{names[k]} | {name}]", Ratio(((k, 1.0),), members)) for k in members
            )


def _outcome_sums(
    layout: Layout, regression: Regression, weights: Iterable[float]
) -> dict[Cell, Sum]:
    """A measure's total in each cell where the outcome exists."""
    model = layout.model
    sizes = (len(equation.cells) for equation in model.equations)
    firsts = list(itertools.accumulate(sizes, initial=model.strata))
    sums: dict[Cell, Sum] = {cell: [] for cell in regression.cells.defined}
    for number, (stratum, arm) in enumerate(regression.cells.pairs):
        places = [*(firsts[k] + number for k in regression.equations), stratum]
        sums[stratum, arm] = [(k, float(w)) for k, w in zip(places, weights, strict=True) if w]
    return sums


def _contrasts(
    measure: str,
    sums: Mapping[Cell, Sum],
    sets: Mapping[str, tuple[int, ...]],
    excluded: Sequence[int] = (),
) -> Named:
    """Means and effects, for the sets whose members all have a value, unless that is always 0."""

    def terms(members: Sequence[int], arm: int, sign: int = 1) -> tuple[tuple[int, float], ...]:
        return tuple((place, sign * weight) for k in members for place, weight in sums[k, arm])

    arms = {
        name: [arm for arm in (0, 1) if all((k, arm) in sums for k in members)]
        for name, members in sets.items()
    }
    for name, members in sets.items():
        for arm in (arm for arm in arms[name] if terms(members, arm)):
            yield indexed("mean", measure, name, str(arm)), Ratio(terms(members, arm), members)
    for name, members in sets.items():
        if len(arms[name]) == 2 and (terms(members, 0) or terms(members, 1)):
            moved = [k for k in members if k not in excluded]
            difference = terms(moved, 1) + terms(moved, 0, -1)
            yield indexed("effect", measure, name), Ratio(difference, members)


def _varies(ratio: Ratio) -> bool:
    """For an intermediate, which each stratum fixes."""
    values = (sum(w for k, w in ratio.numerator if k == member) for member in ratio.denominator)
    return len(set(values)) > 1
