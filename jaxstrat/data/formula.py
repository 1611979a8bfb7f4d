"""Formulas: formulaic parses them, and their terms are evaluated here on NumPy or JAX arrays."""

import itertools
import math
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import formulaic
import numpy as np
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize

from jaxstrat.data.expression import Expression
from jaxstrat.data.sample import Levels
from jaxstrat.data.table import Table
from jaxstrat.errors import DataError, ModelError, unknown

INTERCEPT = "Intercept"
Term = tuple[Expression, ...]


@dataclass(frozen=True)
class Regressor:
    """One column of a design: a product of numeric factors and indicators of levels."""

    name: str
    term: str
    factors: tuple[tuple[Expression, int | None], ...]

    def evaluate(self, columns: Mapping[str, Any], xp: Any) -> Any:
        values = ((factor.evaluate(columns, xp), level) for factor, level in self.factors)
        return math.prod(value if level is None else value == level for value, level in values)


@dataclass(frozen=True)
class Formula:
    response: Expression | None
    terms: tuple[Term, ...]  # without the intercept, which every formula has

    def regressors(self, levels: Levels) -> tuple[Regressor, ...]:
        """The intercept, then each term's columns, coded against reference levels as in R."""
        known = dict(levels)
        present = {frozenset(term) for term in (*self.terms, ())}
        result = [Regressor(INTERCEPT, INTERCEPT, ())]
        for term in self.terms:
            choices: list[list[tuple[str, int | None]]] = []
            for factor in term:
                if factor.text not in known:
                    choices.append([(factor.text, None)])
                    continue
                coded = [(f"{factor.text}[{name}]", k) for k, name in enumerate(known[factor.text])]
                choices.append([*coded[frozenset(term) - {factor} in present :]])
            label = ":".join(factor.text for factor in term)
            # Indicators of every combination of levels would add up to the intercept.
            first = int(all(options[0][1] == 0 for options in choices))
            for combination in list(itertools.product(*choices))[first:]:
                names, codes = zip(*combination, strict=True)
                result.append(
                    Regressor(":".join(names), label, tuple(zip(term, codes, strict=True)))
                )
        return tuple(result)


@lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    # R writes powers with a caret, which Python would read as exclusive or.
    source = re.sub(r"(`[^`]*`|\"[^\"]*\"|'[^']*')|\^", lambda match: match[1] or "**", text)
    try:
        tokens = list(tokenize(source))
        parsed = formulaic.Formula(source)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise ModelError(f"Cannot read the formula {text!r}: {reason}") from error
    for before, token in itertools.pairwise(tokens):
        if token.token == "**" and before.token != ")":
            raise ModelError(f"In {text!r}, write a power inside I(), as in I({before.token}**2).")
    left, right = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", parsed)
    if not all(hasattr(term, "factors") for term in (*left, *right)) or len(left) > 1:
        raise ModelError(f"The formula {text!r} must have one part and at most one response.")
    if not any(str(term) == "1" for term in right):
        raise ModelError(f"The formula {text!r} must keep its intercept.")
    responses = [_expression(factor) for term in left for factor in term.factors]
    if len(responses) > 1 or any(response.is_categorical for response in responses):
        raise ModelError(f"The response of {text!r} must be one numeric expression.")
    terms = (tuple(map(_expression, term.factors)) for term in right if str(term) != "1")
    return Formula(responses[0] if responses else None, tuple(terms))


def parse(text: str, *, response: bool) -> Formula:
    """Read a formula that must have, or must lack, a left-hand side."""
    example = "'y ~ age + sex'" if response else "'~ age + sex'"
    if not isinstance(text, str) or (_parse(text).response is not None) != response:
        raise ModelError(f"Expected a formula such as {example}, not {text!r}.")
    return _parse(text)


def _expression(factor: Any) -> Expression:
    lookup = factor.eval_method.value == "lookup"
    expression = Expression.column(factor.expr) if lookup else Expression.parse(factor.expr)
    if not expression.columns:
        raise ModelError(f"The term {factor.expr!r} uses no column.")
    return expression


def read_covariates(
    table: Table,
    terms: Iterable[Term],
    where: np.ndarray | None = None,
    done: Container[str] = (),
    known: Levels | None = None,
) -> tuple[dict[str, np.ndarray], Levels]:
    """The columns that `terms` need, `where` they are needed, except those already `done`.

    A categorical factor becomes codes, under its own text. New data take a fit's `known` levels.
    """
    columns, levels = {}, {}
    for factor in dict.fromkeys(itertools.chain(*terms)):
        name = factor.columns[0]
        if factor.text in done:
            continue
        if known is not None and factor.text in dict(known):
            columns[factor.text] = recoded(table, name, dict(known)[factor.text])
        elif factor.is_categorical or (
            factor.is_column and known is None and table.is_categorical(name)
        ):
            columns[factor.text], levels[factor.text] = table.categories(
                name, factor.reference, where
            )
            if len(levels[factor.text]) < 2:
                raise DataError(f"Column {name!r} is constant. Leave it out of the formula.")
        else:
            for name in (name for name in factor.columns if name not in done):
                if not factor.is_column and table.is_categorical(name):
                    raise DataError(
                        f"The term {factor.text!r} needs numbers, but {name!r} is categorical."
                    )
                columns[name] = table.numbers(name, where)
    return columns, tuple(levels.items())


def recoded(table: Table, name: str, levels: tuple[str, ...]) -> np.ndarray:
    """A column of new data, as codes for a fit's `levels`."""
    codes, found = table.categories(name)
    for level in found:
        if level not in levels:
            raise DataError(unknown(f"level of {name!r} in the fit called", level, levels))
    return np.array([levels.index(level) for level in found], float)[codes.astype(int)]
