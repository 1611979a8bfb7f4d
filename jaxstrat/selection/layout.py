"""A system's parameters, once the levels of its factors are known: their order and their names."""

from functools import cached_property

from jaxstrat.data.sample import Levels
from jaxstrat.errors import ModelError
from jaxstrat.results.tables import Names
from jaxstrat.selection.system import Equation, System
from jaxstrat_kernels.selection.model import Model

MAX_PARAMETERS = 500
ARM_LEVELS = "`arm`"  # among the levels, the names of the treated arm and then of the control


def _name(stem: str, *parts: object) -> str:
    given = [str(part) for part in parts if part is not None]
    return f"{stem}[{', '.join(given)}]" if given else stem


class Layout:
    def __init__(self, system: System, levels: Levels, two_step: bool) -> None:
        self.system, self.levels, self.two_step = system, levels, two_step
        self.regressors = {one: one.formula.regressors(levels) for one in system.equations}
        self.model = Model(
            tuple(len(one.arms) * len(self.regressors[one]) for one in system.equations),
            0 if system.is_binary else len(system.arms_of("sigma")),
            len(system.arms_of("rho")),
        )
        if self.model.size > MAX_PARAMETERS:
            raise ModelError(
                f"The model has {self.model.size:,} parameters; the limit is {MAX_PARAMETERS:,}."
            )

    def coefficients(self, equation: Equation, arm: int | None) -> list[str]:
        several = equation.role == "selection" and len(self.system.selections) > 1
        owner = equation.name if several else None
        return [_name(equation.role, owner, one.name, arm) for one in self.regressors[equation]]

    @cached_property
    def scales(self) -> list[str]:
        return [_name("sigma", arm) for arm in self.system.arms_of("sigma")][: self.model.scales]

    @cached_property
    def correlations(self) -> list[str]:
        responses, pairs = [one.name for one in self.system.equations], self.model.pairs
        labels = [[responses[k] for k in pair if len(pairs) > 1] for pair in pairs]
        return [_name("rho", *pair, arm) for arm in self.system.arms_of("rho") for pair in labels]

    @cached_property
    def loadings(self) -> list[str]:
        """The coefficients of the Mills ratios."""
        return [_name("mills", arm) for arm in self.system.arms_of("rho") if self.two_step]

    @cached_property
    def names(self) -> Names:
        coefficients = [
            name
            for equation in self.system.equations
            for arm in equation.arms
            for name in self.coefficients(equation, arm)
        ]
        effect = ["effect"] * self.system.has_effect
        errors = [*self.scales, *self.correlations, *self.loadings]
        parameters = coefficients + errors
        return Names(coefficients + effect + errors, effect + parameters, parameters)
