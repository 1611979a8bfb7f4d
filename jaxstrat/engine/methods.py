"""The five methods, as stages over any target."""

from typing import Any

from jaxstrat.engine.estimator import Effort
from jaxstrat_kernels.inference.maximum import MaximumLikelihood
from jaxstrat_kernels.inference.modes import ROUGH, Accuracy, ModeSearch
from jaxstrat_kernels.inference.sampler import Sampler
from jaxstrat_kernels.stage import Stage

METHODS = ("auto", "gibbs", "hmc", "nuts", "ml")


def stages(
    target: Any, method: Any, effort: Effort, accuracy: Accuracy = ROUGH, **sampler_settings: int
) -> tuple[Stage, ...]:
    if method == "ml":
        return (MaximumLikelihood(target),)
    sampler = Sampler(
        target,
        "hmc" if method == "auto" else method,
        int(effort.chains),
        int(effort.ess),
        max_iterations=-(-int(effort.budget) // int(effort.chains)),
        retries=2 if method == "auto" else 0,
        **sampler_settings,
    )
    return ModeSearch(target, accuracy), sampler
