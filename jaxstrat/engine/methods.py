"""The methods, as stages over any target."""

from typing import Any

from jaxstrat.engine.driver import Program
from jaxstrat.engine.estimator import Effort
from jaxstrat.errors import ModelError
from jaxstrat_kernels.inference.maximum import Approach, MaximumLikelihood
from jaxstrat_kernels.inference.modes import ROUGH, Accuracy, ModeSearch
from jaxstrat_kernels.inference.sampler import Sampler
from jaxstrat_kernels.inference.tempering import Rescue, Tempering

METHODS = ("auto", "gibbs", "hmc", "nuts", "tempered", "ml")
# In ESS times rows. A shorter run is mostly warm-up, and would not repay compiling rotations.
_LONG_RUN = 2_000_000
_MANY_STARTS = 64  # with so many ways to arrange a model, its modes may crowd out plain chains
_WORTH_APPROACHING = 256  # rows


def program(
    target: Any,
    method: Any,
    effort: Effort,
    *,
    rows: int,
    starts: int,
    storable: bool,
    accuracy: Accuracy = ROUGH,
    least_warmup: int = Sampler.least_warmup,
    searched: Any = None,
    coarse: bool = False,
) -> Program:
    """A sampler looks for the modes of `searched`, if that is another target.

    `coarse` says that float32 rows are good enough to begin a maximisation.
    """
    if method == "ml":
        approach = (Approach(target),) * (coarse and rows >= _WORTH_APPROACHING)
        return Program((*approach, MaximumLikelihood(target)), rows, starts, storable)
    chains, temperable = effort.chains_for(rows), hasattr(target, "log_prior")
    search, run = ModeSearch(searched or target, accuracy), (target, chains, int(effort.ess))
    tempered_budget = effort.iterations_for(chains, tempered=True)
    if method == "tempered":
        if not temperable:
            raise ModelError("This model cannot be tempered. Choose another `method`.")
        tempering = Tempering(*run, tempered_budget)
        return Program((search, tempering), rows, chains * tempering.rungs, storable)
    rescue = (Rescue(*run, tempered_budget),) * (method == "auto" and temperable)
    sampler = Sampler(
        *run,
        effort.iterations_for(chains),
        "hmc" if method == "auto" else method,
        retries=2 if method == "auto" else 0,
        may_rotate=method == "auto" and effort.ess * max(rows, 1000) >= _LONG_RUN,
        may_give_up=bool(rescue),
        often_skipped=bool(rescue) and starts >= _MANY_STARTS,
        least_warmup=least_warmup,
    )
    return Program((search, sampler, *rescue), rows, chains, storable)
