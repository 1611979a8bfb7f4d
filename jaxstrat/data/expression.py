"""The arithmetic allowed inside a formula. It is interpreted, never run as Python."""

import ast
import operator
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from jaxstrat.errors import ModelError

TRANSFORMS = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "sin", "cos", "floor", "I")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
Evaluator = Callable[[Mapping[str, Any], Any], Any]


@dataclass(frozen=True)
class Expression:
    """One factor of a formula: a column, `C(column)` or arithmetic on columns."""

    text: str
    columns: tuple[str, ...]
    evaluate: Evaluator = field(compare=False, repr=False)  # takes columns, and numpy or jax.numpy
    is_column: bool = False
    is_categorical: bool = False
    reference: Hashable = None

    @classmethod
    def column(cls, name: str) -> Self:
        return cls(name, (name,), lambda columns, _: columns[name], is_column=True)

    @classmethod
    def parse(cls, text: str) -> Self:
        reader = _Reader(text)
        match reader.tree:
            case ast.Call(ast.Name("C"), [target, *rest], []) if len(rest) <= 1:
                name = reader.name(target)
                if rest and not isinstance(rest[0], ast.Constant):
                    raise reader.refusal(rest[0])
                reference = ast.literal_eval(rest[0]) if rest else None
                label = f"C({name})" if reference is None else text
                return cls(
                    label, (name,), lambda columns, _: columns[label], False, True, reference
                )
        evaluate = reader.interpret(reader.tree)
        return cls(text, tuple(dict.fromkeys(reader.columns)), evaluate)


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.columns: list[str] = []
        self.quoted: dict[str, str] = {}
        try:
            self.tree = ast.parse(re.sub("`([^`]*)`", self._alias, text), mode="eval").body
        except SyntaxError as error:
            raise ModelError(f"Cannot read the term {text!r}: {error.msg}.") from error

    def _alias(self, match: re.Match[str]) -> str:
        alias = f"_quoted_{len(self.quoted)}_"
        self.quoted[alias] = match[1]
        return alias

    def name(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return self.quoted.get(name, name)
            case ast.Attribute(owner, name):  # R's column names often hold a dot
                return f"{self.name(owner)}.{name}"
        raise self.refusal(node)

    def interpret(self, node: ast.expr) -> Evaluator:
        match node:
            case ast.Constant(int(number) | float(number)):
                return lambda _, xp: xp.asarray(float(number))
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [argument], []) if (
                name in TRANSFORMS
            ):
                inner = self.interpret(argument)
                return inner if name == "I" else lambda data, xp: getattr(xp, name)(inner(data, xp))
            case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]) if (
                type(symbol) in _OPERATORS
            ):
                return self._apply(_OPERATORS[type(symbol)], left, right)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._apply(_OPERATORS[type(sign)], operand)
        column = self.name(node)
        self.columns.append(column)
        return lambda data, _: data[column]

    def _apply(self, function: Callable[..., Any], *nodes: ast.expr) -> Evaluator:
        operands = [self.interpret(node) for node in nodes]
        return lambda data, xp: 1.0 * function(*(operand(data, xp) for operand in operands))

    def refusal(self, node: ast.expr) -> ModelError:
        return ModelError(
            f"The term {self.text!r} uses {ast.unparse(node)!r}, which a formula does not allow. "
            f"Use arithmetic, comparisons with numbers, {', '.join(TRANSFORMS)}, or "
            "C(column, reference level); or add the column to the table."
        )
