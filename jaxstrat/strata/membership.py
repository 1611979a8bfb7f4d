"""The shape of the membership model: its nodes, their names and their default priors."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from jaxstrat.errors import ModelError, listed
from jaxstrat.strata.algebra import Strata
from jaxstrat_kernels.links import Logit
from jaxstrat_kernels.strata.membership import MultinomialLogit, SequentialProbit


class Membership(NamedTuple):
    kernel: SequentialProbit | MultinomialLogit
    node_names: list[str]
    sides: np.ndarray  # (stratum, node): each node sets its 1s against its -1s
    stretch: float  # the size of an index, relative to a probit's
    description: str

    def equal_shares(self, variance: float) -> list[float]:
        """The means of normal indices that give every stratum the same expected share.

        `variance` is each index's, on the scale of a probit.
        """
        if isinstance(self.kernel, MultinomialLogit):
            nodes = len(self.node_names)
            return [_fair_log_odds(nodes, self.stretch * math.sqrt(variance))] * nodes
        fractions = (self.sides > 0).sum(0) / np.abs(self.sides).sum(0)
        return [math.sqrt(1 + variance) * NormalDist().inv_cdf(part) for part in fractions]


@cache
def _fair_log_odds(nodes: int, sd: float) -> float:
    """The reference's share, 1 / (1 + sum of odds), is the integral of exp(-t (1 + that sum))."""
    normal, log_t, mean = np.linspace(-6, 6, 61), np.arange(-30, 4, 0.25), 0.0
    weights, t = softmax(-0.5 * normal**2), np.exp(log_t)
    for _ in range(30):
        transform = np.exp(-np.outer(t, np.exp(mean + sd * normal))) @ weights
        mean += math.log((nodes + 1) * 0.25 * (t * np.exp(-t)) @ transform**nodes)
    return round(mean, 2)


def membership_model(strata: Strata, link: str, sequence: Sequence[Any] | None) -> Membership:
    """`sequence` orders the strata, and a nested list or a union in it is a branch.

    Probits split each item from those after it. A logit's reference is the last stratum.
    """
    everyone = range(len(strata.names))
    tree = _by_intermediate(strata, everyone) if sequence is None else _numbered(strata, sequence)
    order = _leaves(tree)
    if sorted(order) != list(everyone):
        raise ModelError(f"`sequence` must hold each of {listed(strata.names, 64)} once.")
    if link == "logit":
        if sequence is not None and tree != order:
            raise ModelError('A nested `sequence` needs link="probit".')
        splits = [([number], order[-1:]) for number in order[:-1]]
    else:
        splits = list(_splits(tree))
    sides = np.array([[(k in a) - (k in b) for a, b in splits] for k in everyone])
    names = [strata.called(left) for left, _ in splits]
    if link == "logit":
        kernel = MultinomialLogit(_as_tuples(np.maximum(sides, 0)))
        description = f"a multinomial logit against {strata.called(order[-1:])}"
        return Membership(kernel, names, sides, Logit.stretch, description)
    steps = "; ".join(f"{strata.called(a)} against {strata.called(b)}" for a, b in splits)
    description = f"sequential probits ({steps})"
    return Membership(SequentialProbit(_as_tuples(sides)), names, sides, 1.0, description)


def _by_intermediate(strata: Strata, numbers: Sequence[int], depth: int = 0) -> Any:
    """A tree that splits by the first intermediate, then within that by the second, and so on."""
    if len(numbers) == 1:
        return numbers[0]
    branches = groupby(numbers, lambda number: strata.members[number].pairs[depth])
    return [_by_intermediate(strata, list(branch), depth + 1) for _, branch in branches]


def _numbered(strata: Strata, tree: Any) -> Any:
    if isinstance(tree, list | tuple) and tree:
        return [_numbered(strata, branch) for branch in tree]
    return _by_intermediate(strata, strata.numbers(tree))


def _leaves(tree: Any) -> list[int]:
    return [tree] if isinstance(tree, int) else [leaf for one in tree for leaf in _leaves(one)]


def _splits(tree: Any) -> Iterator[tuple[list[int], list[int]]]:
    if isinstance(tree, int):
        return
    for number, branch in enumerate(tree):
        if rest := tree[number + 1 :]:
            yield _leaves(branch), _leaves(rest)
        yield from _splits(branch)


def _as_tuples(matrix: np.ndarray) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, matrix.tolist()))
