"""How many clusters stand behind the outcome's standard errors."""

from typing import Any

import numpy as np

from jaxstrat.data.checks import Refuse
from jaxstrat.selection.system import System
from jaxstrat_kernels.selection.model import Data


def _groups(system: System, data: Data) -> list[Any]:
    """The rows with an outcome, in each arm. A group's scores add up to 0 over its clusters."""
    rows = data.blocks.rows
    treated = (rows.responses[1] if system.treatment else rows.arm) > 0
    seen = rows.observed > 0
    return [seen & ~treated, seen & treated] if system.arm else [seen]


def require_several(system: System, data: Data, name: str, refuse: Refuse) -> None:
    clusters: Any = data.clusters
    xp, where = clusters.__array_namespace__(), f" in an arm of {system.arm!r}" * bool(system.arm)
    for group in _groups(system, data):
        refuse(
            xp.all(~group | (clusters == xp.where(group, clusters, 0).max())),
            f"{name!r} has only one cluster among the units with an outcome{where}, so it can "
            "give no standard errors.",
        )


def fewest(system: System, data: Data) -> float:
    if data.clusters is None:
        return np.inf
    return min(len(np.unique(data.clusters[group])) for group in _groups(system, data))
