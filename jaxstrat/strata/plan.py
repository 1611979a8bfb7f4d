"""A principal-strata model lowered for one schema: its stages, and its data as arrays."""

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstrat.data.checks import WHICH, Refuse, require_finite
from jaxstrat.data.design import standardise
from jaxstrat.data.padding import Blocking
from jaxstrat.data.sample import Sample, Schema
from jaxstrat.engine import methods
from jaxstrat.engine.estimator import Effort
from jaxstrat.errors import ModelError
from jaxstrat.results.columns import EVERY, Columns, columns_of, posterior_mean
from jaxstrat.results.fit import Fit
from jaxstrat.results.tables import ADVICE, tabulate
from jaxstrat.strata import units as unit_level
from jaxstrat.strata import wording
from jaxstrat.strata.limits import Limits
from jaxstrat.strata.misfit import Misfit, collapsed_scales
from jaxstrat.strata.priors import Priors
from jaxstrat.strata.rows import Slots
from jaxstrat.strata.starts import Pilot, Starts
from jaxstrat_kernels.status import Status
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
        self.names = layout.names(settings.finite_sample)
        self.slots = Slots(settings.strata, model)
        self.starts = Starts(layout, self.slots, settings.starts)
        stated = Priors(layout, settings.priors)
        supports = stated.supports  # this checks the priors' names, for every method
        self.priors = stated if bayesian else Priors(layout, {})
        self.limits = Limits(layout, settings.ordering, supports if bayesian else {})
        self.dtype = np.float32 if bayesian and not schema.heavy else np.float64
        self.target = StrataTarget(model, bayesian, settings.finite_sample)

        self.program = methods.program(
            self.target,
            settings.method,
            effort,
            rows=math.prod(Blocking.of(schema.rows)),
            starts=self.starts.count,
            coarse=not schema.heavy,
            storable=not self.priors.stated,
        )

    def arrays(self, columns: Mapping[str, Any], weight: Any, refuse: Refuse) -> Data:
        xp, layout, outcome = weight.__array_namespace__(), self.layout, self.settings.outcome
        group = self.slots.groups_of(columns, weight, refuse)
        observed = xp.asarray(self.slots.cell[0] >= 0)[group] & (weight > 0)
        name, defined_if = outcome.response.text, layout.cells.defined_if
        among = f" among the rows where {defined_if!r} is 1" if defined_if else ""
        refuse(
            xp.stack(
                [
                    weight @ (observed & (xp.asarray(self.slots.arm)[group] == arm)) == 0
                    for arm in (0, 1)
                ]
            ),
            f"No unit in the {WHICH} arm has an outcome: {name!r} exists only{among}.",
            ["control", "treated"],
        )

        response = xp.where(observed, outcome.response.evaluate(columns, xp), 0.0)
        require_finite(response, name, refuse)
        centre, scale = outcome.standard_scale(response, weight * observed, refuse)
        response = observed * (response - centre) / scale
        membership = standardise(layout.membership_regressors, columns, weight, refuse)
        classes = [layout.partitions.index(partition) for partition in layout.partitions]
        design = standardise(
            layout.outcome_regressors, columns, weight * observed, refuse, among, classes
        )

        in_group = 1.0 * (group == xp.arange(len(self.slots.arm))[:, None])
        pilot = Pilot.of(response, design.terms, weight, observed, in_group)
        if layout.model.scales:
            refuse(
                pilot.variance < 1e-10,
                f"The covariates and groups give {name!r} exactly.",
            )
        units = self._units(membership.matrix, design.matrix, centre, scale, weight @ observed)
        box = self.limits.box(units)
        starts, sizes = self.starts.positions(pilot)
        frame = xp.diag(self.starts.precision(pilot, sizes) ** -0.5)
        if box is not None:
            frame = xp.linalg.cholesky(box.matrix @ frame**2 @ box.matrix.T)
        blocks = self.slots.blocks(
            group, weight, response, membership.terms, design.terms, self.dtype
        )
        return Data(blocks, units, self.priors.prior(pilot.variance), box, starts, frame)

    def _units(
        self, membership: Any, outcome: Any, centre: Any, scale: Any, outcomes: Any
    ) -> Units:
        """Undo the standardisation: a cell's coefficients are `scale * outcome.T @ standard`."""
        xp, model, term = (
            membership.__array_namespace__(),
            self.layout.model,
            self.layout.coefficient_terms,
        )
        index = np.array(model.coefficient_index)
        meet_in_a_cell = np.zeros((model.coefficients,) * 2)
        meet_in_a_cell[index[:, :, None], index[:, None, :]] = 1
        parts = [
            (0, xp.kron(xp.eye(model.nodes), membership.T)),
            (model.first_coefficient, scale * meet_in_a_cell * outcome.T[term[:, None], term]),
            (model.first_scale, xp.eye(model.scales)),
        ]
        matrix: Any = sum(
            xp.pad(part, (first, model.size - first - len(part))) for first, part in parts
        )
        log_scale = xp.log(scale)
        shift = [
            xp.zeros(model.first_coefficient),
            centre * (term == 0),
            xp.full(model.scales, log_scale),
        ]
        return Units(
            matrix, xp.concatenate(shift), *map(xp.asarray, (centre, scale, -outcomes * log_scale))
        )

    def columns(self, raw: Any, data: Data, wanted: Any) -> Columns:
        columns, collapsed = columns_of(raw, wanted), self._collapsed(raw, data).any()
        xp = columns.status.__array_namespace__()
        return columns._replace(
            status=xp.where(collapsed, Status.COLLAPSED_SCALE.value, columns.status)
        )

    def _collapsed(self, raw: Any, data: Data) -> Any:
        """Which scales only the prior keeps above 0. Maximum likelihood has its own floor."""
        model = self.layout.model
        if not (self.target.bayesian and model.scales):
            return np.zeros(model.scales, bool)
        means, first = posterior_mean(raw), self.names.reported.index(self.names.parameters[0])
        scales = means[first + model.first_scale : first + model.size]
        return collapsed_scales(model, means[: model.strata], scales, data)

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
                data.blocks,
                sample.row_of,
                sample.labels,
                self.settings.strata.names,
            ),
            **fields,
        )
