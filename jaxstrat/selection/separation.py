"""Naming the terms that predict a binary response perfectly."""

import numpy as np

from jaxstrat.errors import listed
from jaxstrat.selection.layout import Layout
from jaxstrat_kernels.selection.model import Data


def describe(layout: Layout, data: Data) -> list[str]:
    """A sentence for each probit that is separated, found by Konis's (2007) linear programme."""
    from scipy.optimize import linprog

    rows, model, sentences = data.blocks.rows, layout.model, []
    for number in model.probits:
        signed = np.hstack(rows.designs[number] * rows.responses[number][:, None]).T.astype(float)
        direction = linprog(-signed.sum(0), -signed, np.zeros(len(signed)), bounds=(-1, 1)).x
        if direction is None or np.abs(direction).max() < 0.5:
            continue
        equation, first = layout.system.equations[number], sum(model.widths[:number])
        own = slice(first, first + model.widths[number])
        to_user = np.asarray(data.units.matrix)[own, own]
        spreads = np.linalg.norm(np.linalg.inv(to_user), axis=0)
        names = [one.name for one in layout.regressors[equation]] * len(equation.arms)
        used = np.abs(to_user @ direction) * spreads > 1e-4
        terms = dict.fromkeys(np.array(names)[used].tolist())
        terms.pop(names[0], None)
        sentences.append(f"For some units, {listed(terms)} predicts {equation.name!r} perfectly.")
    return sentences
