"""A principal-strata model lowered for one schema: its stages, and its data as arrays."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat.data.checks import Refuse
from jaxstrat.data.design import standardise
from jaxstrat.data.outcomes import Continuous
from jaxstrat.data.padding import Blocking
from jaxstrat.data.sample import Sample, Schema
from jaxstrat.engine import methods
from jaxstrat.engine.estimator import Effort
from jaxstrat.errors import ModelError, listed
from jaxstrat.results.columns import EVERY, Columns, columns_of, posterior_mean
from jaxstrat.results.fit import Fit
from jaxstrat.results.tables import ADVICE, Names, tabulate
from jaxstrat.strata import units as unit_level
from jaxstrat.strata import wording
from jaxstrat.strata.derived import declared
from jaxstrat.strata.estimands import ratios
from jaxstrat.strata.limits import Limits
from jaxstrat.strata.misfit import Misfit, collapsed_scales
from jaxstrat.strata.priors import Priors, fixed_values
from jaxstrat.strata.responses import Prepared, prepare
from jaxstrat.strata.rows import Slots
from jaxstrat.strata.starts import Pilot, Starts
from jaxstrat_kernels.status import Status
from jaxstrat_kernels.strata.estimands import Estimands
from jaxstrat_kernels.strata.model import Data, Units
from jaxstrat_kernels.strata.target import StrataTarget

if TYPE_CHECKING:
    from jaxstrat.strata.model import PrincipalStrata

MAX_PARAMETERS = 1000


class StrataPlan:
    def __init__(self, settings: "PrincipalStrata", schema: Schema, effort: Effort) -> None:
        self.settings, self.effort = settings, effort
        self.layout = layout = settings.layout(schema.levels)
        model, bayesian = layout.model, settings.method != "ml"
        if model.size > MAX_PARAMETERS:
            raise ModelError(
                f"The model has {model.size:,} parameters; the limit is {MAX_PARAMETERS:,}."
            )
        self.names, estimands = self._reported()
        self.slots = Slots(settings.strata, model)
        self.starts = Starts(layout, self.slots, settings.starts)
        fixed = fixed_values(layout, settings.fixed)
        stated = Priors(layout, settings.priors, fixed)
        supports = stated.supports  # this checks the priors' names, for every method
        self.priors = stated if bayesian else Priors(layout, {}, fixed)
        self.limits = Limits(layout, supports if bayesian else {}, fixed)
        self.dtype = np.float32 if bayesian and not schema.heavy else np.float64
        self.target = StrataTarget(model, estimands, bayesian, settings.finite_sample)

        homes = {type(one.family).__module__.partition(".")[0] for one in model.equations}
        self.program = methods.program(
            self.target,
            settings.method,
            effort,
            rows=math.prod(Blocking.of(schema.rows)),
            starts=self.starts.count,
            coarse=not schema.heavy,
            storable=not self.priors.stated and homes == {"jaxstrat_kernels"},
        )

    def _reported(self) -> tuple[Names, Estimands]:
        """In the order of `StrataTarget.report`."""
        settings, parameters = self.settings, self.layout.parameter_names
        names, built_in = zip(*ratios(self.layout, settings.whole_sample), strict=True)
        population = [*names, *settings.estimands]
        sample = [f"sample_{name}" for name in population] if settings.finite_sample else []
        reported = population + parameters + sample
        if twice := [name for name, uses in Counter(reported).items() if uses > 1]:
            raise ModelError(f"Two quantities would be called {listed(twice)}. Rename one.")
        estimands = declared(Estimands(built_in), settings.estimands, [*names, *parameters])
        return Names(reported, population + sample, parameters), estimands

    def arrays(self, columns: Mapping[str, Any], weight: Any, refuse: Refuse) -> Data:
        xp, layout = weight.__array_namespace__(), self.layout
        group = self.slots.groups_of(columns, weight, refuse)
        equations: list[Prepared] = []
        for regression in layout.regressions:
            equations += prepare(regression, columns, weight, equations, refuse)
        membership = standardise(layout.membership_regressors, columns, weight, refuse)

        in_group = 1.0 * (group == xp.arange(len(self.slots.arm))[:, None])
        pilots = [Pilot.of(one, weight, in_group) for one in equations]
        units = self._units(membership.matrix, equations, weight)
        box = self.limits.box(units)
        starts, precision = self.starts.positions(in_group @ weight, pilots)
        frame = xp.diag(precision**-0.5)
        if box is not None:
            frame = xp.linalg.cholesky(box.matrix @ frame**2 @ box.matrix.T)
            frame = frame[: len(box.lower), : len(box.lower)]
        responses, standardised, designs = zip(*equations, strict=True)
        terms = [design.terms for design in designs]
        return Data(
            self.slots.blocks(group, weight, membership.terms, responses, terms, self.dtype),
            tuple({k: xp.asarray(x) for k, x in one.constants.items()} for one in standardised),
            units,
            self.priors.prior(self._residual_variances(pilots, refuse)),
            box,
            starts,
            frame,
        )

    def _residual_variances(self, pilots: Sequence[Pilot], refuse: Refuse) -> Any:
        variances = []
        for pilot, owner in zip(pilots, self.layout.owners, strict=True):
            if is_spread := isinstance(owner.outcome, Continuous):
                message = f"The covariates and groups give {owner.outcome.name!r} exactly."
                refuse(pilot.variance < 1e-10, message)
            variances.append(is_spread * pilot.variance)
        return pilots[0].size.__array_namespace__().stack(variances)

    def _units(self, membership: Any, equations: Sequence[Prepared], weight: Any) -> Units:
        """Undo the standardisation: a cell's coefficients are `scale * design.T @ standard`."""
        xp, model = weight.__array_namespace__(), self.layout.model
        parts = [(0, xp.kron(xp.eye(model.nodes), membership.T))]
        parts += [(model.first_scale, xp.eye(model.size - model.first_scale))]
        shifts, log_scales, loglik = [xp.zeros(model.first_coefficient)], [], 0.0
        for number, (response, standardised, design) in enumerate(equations):
            owner, (shift, scale) = self.layout.owners[number], standardised.linear_index
            index, term = owner.coefficient_index, owner.coefficient_terms
            meet_in_a_cell = np.zeros((len(term),) * 2)
            meet_in_a_cell[index[:, :, None], index[:, None, :]] = 1
            block = scale * meet_in_a_cell * design.matrix.T[term[:, None], term]
            parts.append((model.coefficient_spans[number].start, block))
            shifts.append(shift * xp.asarray(term == 0))
            log_scales.append(xp.full(model.equations[number].scales, xp.log(scale)))
            loglik = loglik + weight @ (response.observed * standardised.log_constant)
        matrix: Any = sum(
            xp.pad(part, (first, model.size - first - len(part))) for first, part in parts
        )
        values = xp.asarray([one.standardised.value for one in equations]).T
        return Units(matrix, xp.concatenate(shifts + log_scales), *values, xp.asarray(loglik))  # type: ignore[call-arg]

    def columns(self, raw: Any, data: Data, wanted: Any) -> Columns:
        columns, collapsed = columns_of(raw, wanted), self._collapsed(raw, data).any()
        xp = columns.status.__array_namespace__()
        return columns._replace(
            status=xp.where(collapsed, Status.COLLAPSED_SCALE.value, columns.status)
        )

    def _collapsed(self, raw: Any, data: Data) -> Any:
        """Which scales only the prior keeps above 0. Maximum likelihood has its own floor."""
        model = self.layout.model
        if not self.target.bayesian or model.first_scale == model.size:
            return np.zeros(model.size - model.first_scale, bool)
        means, first = posterior_mean(raw), self.names.reported.index(self.names.parameters[0])
        return collapsed_scales(model, means[: model.strata], means[first:], data)

    def result(self, raw: Any, data: Data, sample: Sample) -> Fit:
        fields = tabulate(raw, self.columns(raw, data, EVERY), self.names, self.effort.ess)
        vectors = unit_level.standardised_draws(self.layout, fields, data)
        if np.isfinite(vectors).all():
            misfit = Misfit(self.layout, self.slots, sample, data, vectors)
            fields["warnings"] = misfit.warnings() + fields["warnings"]
        if (collapsed := self._collapsed(raw, data)).any():
            scale = self.names.parameters[self.layout.model.first_scale + collapsed.argmax()]
            fields["failure"] = (
                f"{ADVICE[Status.COLLAPSED_SCALE]} Only its prior keeps {scale} above 0. Transform "
                'the outcome, model a threshold with Bernoulli, or use scale="shared".'
            )
        return Fit(
            title=wording.title(self.settings),
            method=self.settings.method,
            assumptions=wording.assumptions(self.settings, self.layout),
            rows=len(sample.labels),
            units=sample.units,
            _membership=partial(
                unit_level.membership_table,
                self.layout.model,
                vectors,
                data,
                sample.row_of,
                sample.labels,
                self.settings.strata.names,
            ),
            **fields,
        )
