"""A selection model lowered for one schema: its stages, and its data as arrays."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat.data.checks import WHICH, Refuse
from jaxstrat.data.padding import Blocking
from jaxstrat.data.sample import Sample, Schema
from jaxstrat.engine import methods
from jaxstrat.engine.driver import Program
from jaxstrat.engine.estimator import Effort
from jaxstrat.results.columns import EVERY, Columns, columns_of
from jaxstrat.results.fit import Fit
from jaxstrat.selection import clusters, verdict, wording
from jaxstrat.selection.equations import Prepared, counterfactual_terms, prepare
from jaxstrat.selection.layout import Layout
from jaxstrat.selection.prediction import SelectionPredictor
from jaxstrat_kernels.blocks import Blocks
from jaxstrat_kernels.selection.maximum import Maximise, ProfileIntervals
from jaxstrat_kernels.selection.model import Counterfactuals, Data, Rows, Units
from jaxstrat_kernels.selection.profile import Search
from jaxstrat_kernels.selection.target import SelectionTarget
from jaxstrat_kernels.selection.two_step import TwoStep
from jaxstrat_kernels.stage import Pass

if TYPE_CHECKING:
    from jaxstrat.selection.model import Heckman

CLUSTERS = "`clusters`"  # their key among the columns; no formula can name a column so
_SEARCH_POINTS = 16  # of the lattice, which brings the density close to the likelihood


class SelectionPlan:
    def __init__(self, settings: "Heckman", schema: Schema, effort: Effort) -> None:
        self.settings, self.effort = settings, effort
        self.layout = Layout(settings.system, schema.levels, settings.method == "two-step")
        self.names = self.layout.names
        self.bayesian = settings.method == "gibbs"
        self.dtype = np.float32 if self.bayesian and not schema.heavy else np.float64
        self.program = self._program(math.prod(Blocking.of(schema.rows)))
        self.fixed_fields: dict[str, Any] = {
            "title": wording.title(settings.system),
            "method": settings.method,
            "assumptions": wording.assumptions(settings),
            "_predictor": SelectionPredictor(self.layout),
        }

    def _program(self, rows: int) -> Program:
        settings, model = self.settings, self.layout.model
        if self.bayesian:
            target, searched = SelectionTarget(model), SelectionTarget(model, _SEARCH_POINTS)
            starts = len(target.start_offsets)
            return methods.program(
                target,
                "gibbs",
                self.effort,
                rows=rows,
                starts=starts,
                storable=True,
                searched=searched,
            )
        stages: list[Pass] = [TwoStep(model, settings.sandwich)]
        if settings.method == "ml":
            stages = [Search(model, settings.search), Maximise(model, settings.sandwich)]
            stages += [ProfileIntervals(model)] * (settings.search and not settings.sandwich)
        return Program(tuple(stages), rows, lanes=1)

    def arrays(self, columns: Mapping[str, Any], weight: Any, refuse: Refuse) -> Data:
        xp, layout, system = weight.__array_namespace__(), self.layout, self.layout.system
        passed: list[str] = []
        probits, seen = [], weight
        for equation in system.probits:
            probits.append(prepare(layout, equation, passed, columns, seen, refuse))
            if equation.role == "selection":
                passed, seen = [*passed, equation.name], seen * (probits[-1].response > 0)
        arm = xp.zeros_like(weight) if system.by is None else columns[str(system.arm)]
        if system.by is not None:
            refuse(
                xp.stack([seen @ (1 - arm) < 2, seen @ arm < 2]),
                f"Hardly any unit in the {WHICH} arm of {system.arm!r} has an outcome.",
                ["control", "treated"],
            )
        outcome = prepare(layout, system.outcome, passed, columns, seen, refuse)

        parts, blocking = [outcome, *probits], Blocking.of(len(weight))
        designs = tuple(xp.concatenate(part.terms) for part in parts)
        rows = Rows(weight, arm, seen > 0, tuple(part.response for part in parts), designs)
        data = Data(
            blocking.blocks_of(rows, self.dtype),
            self._units(parts, seen),
            self._start(parts, designs[0], arm, seen, refuse),
            self._counterfactuals(outcome, columns, weight, refuse),
        )
        if CLUSTERS in columns:
            data = data._replace(clusters=blocking.split(columns[CLUSTERS], np.int32))
            clusters.require_several(system, data, str(self.settings.cluster), refuse)
        if self.bayesian:
            shape = (len(layout.model.probits) - 1, *blocking)
            latents = np.random.default_rng(0).random(shape).astype(self.dtype)
            data = data._replace(prior_sd=self._prior_sd(), latents=tuple(latents))
        return data

    def _units(self, parts: list[Prepared], seen: Any) -> Units:
        xp, size, outcome = seen.__array_namespace__(), self.layout.model.first_scale, parts[0]
        rows, shifts, first = [], [], 0
        for part in parts:
            for matrix in part.matrices:
                rows.append(part.scale * matrix.T @ xp.eye(len(matrix), size, first))
                shifts.append(part.centre * xp.eye(1, len(matrix))[0])
                first += len(matrix)
        scalars = outcome.scale, -seen.sum() * xp.log(outcome.scale)
        return Units(xp.concatenate(rows), xp.concatenate(shifts), *map(xp.asarray, scalars))

    def _start(
        self, parts: list[Prepared], design: Any, arm: Any, seen: Any, refuse: Refuse
    ) -> Any:
        xp, model = seen.__array_namespace__(), self.layout.model
        coefficients = xp.concatenate([start for part in parts for start in part.starts])
        squares = (parts[0].response - coefficients[: len(design)] @ design) ** 2
        weights = [seen * (1 - arm), seen * arm] if model.scales == 2 else [seen] * model.scales
        variances = xp.asarray([squares @ own / own.sum() for own in weights])
        refuse(
            (variances < 1e-10).any(),
            f"The covariates give {self.layout.system.outcome.name!r} exactly.",
        )
        rhos = xp.zeros(model.size - model.first_dependence)
        return xp.concatenate([coefficients, 0.5 * xp.log(variances), rhos])

    def _counterfactuals(
        self, outcome: Prepared, columns: Mapping[str, Any], weight: Any, refuse: Refuse
    ) -> Blocks | None:
        if not self.layout.system.has_effect:
            return None
        terms = (
            counterfactual_terms(self.layout, outcome, arm, columns, weight, refuse)
            for arm in (0, 1)
        )
        return Blocking.of(len(weight)).blocks_of(Counterfactuals(weight, *terms), self.dtype)

    def _prior_sd(self) -> Any:
        sds = []
        for equation, regressors in self.layout.regressors.items():
            slopes = len(regressors) - 1
            intercept, slope = equation.family.prior_sd(max(slopes, 1))
            sds += [intercept, *[slope] * slopes] * len(equation.arms)
        return np.array(sds)

    def columns(self, raw: Any, data: Data, wanted: Any) -> Columns:
        if self.bayesian:
            return columns_of(raw, wanted)
        return verdict.columns_of_estimate(raw, self.layout).only(wanted)

    def result(self, raw: Any, data: Data, sample: Sample) -> Fit:
        columns = self.columns(raw, data, EVERY)
        if self.bayesian:
            fields = verdict.of_posterior(raw, columns, self.layout, data, self.effort.ess)
        else:
            fields = verdict.of_estimate(raw, columns, self.layout, data, self.settings.sandwich)
        fields["warnings"] = (*wording.warnings(self.layout.system), *fields["warnings"])
        return Fit(rows=len(sample.labels), units=sample.units, **self.fixed_fields, **fields)
