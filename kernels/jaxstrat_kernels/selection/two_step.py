"""Heckman's (1979) two steps: a probit, then least squares with its inverse Mills ratio."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag

from jaxstrat_kernels.blocks import sum_blocks
from jaxstrat_kernels.inference.maximum import Maximum, Optima
from jaxstrat_kernels.linalg import cholesky, invert_root
from jaxstrat_kernels.links import Probit
from jaxstrat_kernels.sandwich import meat
from jaxstrat_kernels.selection import estimands, profile
from jaxstrat_kernels.selection.maximum import Estimate
from jaxstrat_kernels.selection.model import Data, Model, Rows, arm_design, by_arm
from jaxstrat_kernels.stage import Pass
from jaxstrat_kernels.status import Status


class Steps(NamedTuple):
    """What is estimated. As one vector, it comes in this order."""

    probit: Array
    regression: Array  # the outcome's coefficients, then those of the Mills ratios
    variances: Array


class _ByRow(NamedTuple):
    mills: Array  # the mean of the probit's error, given its response
    shrinkage: Array  # one less its variance
    design: Array
    residual: Array
    loading: Array  # the Mills ratio's coefficient; 0 where the outcome is unseen


@dataclass(frozen=True)
class TwoStep(Pass):
    """It reports what maximum likelihood does, and then the Mills ratios' coefficients."""

    model: Model
    robust: bool
    label: ClassVar[str] = "Fitting two steps"

    def run(self, key: Array, data: Data, earlier: Any) -> Estimate:
        model, null = self.model, profile.independent(self.model, data)
        probit = slice(model.widths[0], model.first_scale)
        steps, inverse_gram = self._regress(null.position[probit], data)
        vector, inverses = jnp.concatenate(steps), (null.covariance[probit, probit], inverse_gram)
        covariance = self._sandwich(vector, *inverses, data)
        if not self.robust:
            covariance = _with_corner(covariance, self._classical(vector, *inverses, data))

        report, jacobian = self._report(vector, data), jax.jacfwd(self._report)(vector, data)
        status = jnp.select(
            [
                null.separated,
                profile.is_flat(inverse_gram, data),
                jnp.abs(self._rho(steps)).max() > 1,
            ],
            [Status.SEPARATION, Status.NOT_IDENTIFIED, Status.RHO_OUT_OF_RANGE],
        )
        nothing = jnp.full(1, jnp.nan)
        modes = Optima(vector[None], nothing, status[None], nothing, report[None])
        maximum = Maximum.of(modes, jnp.array(0), jacobian @ covariance @ jacobian.T)
        return Estimate(maximum, nothing[0])

    def _split(self, vector: Array) -> Steps:
        probit, scales = self.model.widths[1], len(vector) - self.model.scales
        return Steps(vector[:probit], vector[probit:scales], vector[scales:])

    def _total(self, by_row: Any, vector: Array, data: Data) -> Array:
        return sum_blocks(lambda rows, _: by_row(vector, rows) @ rows.weight, data.blocks, float)

    def _by_row(self, steps: Steps, rows: Rows) -> _ByRow:
        index, width = steps.probit @ rows.designs[1], self.model.widths[0]
        mills = Probit().mills(rows.responses[1], index)
        ratios = arm_design(self.model.correlations, rows.arm) * mills * rows.observed
        design = jnp.vstack([rows.designs[0], ratios])
        residual = rows.responses[0] - steps.regression @ design
        loading = by_arm(steps.regression[width:], rows.arm) * rows.observed
        return _ByRow(mills, mills * (mills + index), design, residual, loading)

    def _regress(self, probit: Array, data: Data) -> tuple[Steps, Array]:
        """The second step, and the inverse of its Gram matrix."""
        model = self.model
        steps = Steps(
            probit, jnp.zeros(model.widths[0] + model.correlations), jnp.zeros(model.scales)
        )

        def normal_equations(rows: Rows, _: Array) -> tuple[Array, Array]:
            design = self._by_row(steps, rows).design
            return jnp.inner(design * rows.weight, design), design @ (
                rows.weight * rows.responses[0]
            )

        gram, products = sum_blocks(normal_equations, data.blocks, float)
        whiten = invert_root(cholesky(gram))
        steps = steps._replace(regression=whiten.T @ (whiten @ products))
        # With variances of 0, their moments are sums of squares.
        squares = self._total(self._moments, jnp.concatenate(steps), data)[-model.scales :]
        counts = self._total(lambda _, rows: self._scale_design(rows), probit, data)
        return steps._replace(variances=squares / counts), whiten.T @ whiten

    def _scale_design(self, rows: Rows) -> Array:
        return arm_design(self.model.scales, rows.arm) * rows.observed

    def _moments(self, vector: Array, rows: Rows) -> Array:
        """The estimating functions, shaped (parameter, row)."""
        steps = self._split(vector)
        row = self._by_row(steps, rows)
        square = row.residual**2 + row.loading**2 * row.shrinkage
        return jnp.vstack(
            [
                rows.designs[1] * row.mills,
                row.design * row.residual,
                self._scale_design(rows) * (square - by_arm(steps.variances, rows.arm)),
            ]
        )

    def _sandwich(self, vector: Array, probit: Array, inverse_gram: Array, data: Data) -> Array:
        """The covariance from the stacked estimating equations."""
        slopes = jax.jacfwd(partial(self._total, self._moments))(vector, data)
        # The slopes are triangular in three blocks, whose own inverses are known.
        counts = -jnp.diag(slopes)[-self.model.scales :]
        diagonal = block_diag(probit, inverse_gram, jnp.diag(1 / counts))
        below = jnp.eye(len(slopes)) + diagonal @ slopes
        bread = diagonal + below @ (diagonal + below @ diagonal)
        return bread @ meat(partial(self._moments, vector), data.blocks, data.clusters) @ bread.T

    def _classical(self, vector: Array, probit: Array, inverse_gram: Array, data: Data) -> Array:
        """The covariance of both steps' coefficients, as corrected by Greene (1981)."""
        steps = self._split(vector)

        def summand(rows: Rows, _: Array) -> tuple[Array, Array]:
            row = self._by_row(steps, rows)
            variance = by_arm(steps.variances, rows.arm) - row.loading**2 * row.shrinkage
            return (
                jnp.inner(row.design * (rows.weight * variance), row.design),
                jnp.inner(
                    row.design * (rows.weight * row.loading * row.shrinkage), rows.designs[1]
                ),
            )

        noise, drift = sum_blocks(summand, data.blocks, float)
        follows = inverse_gram @ drift
        own = inverse_gram @ noise @ inverse_gram + follows @ probit @ follows.T
        return jnp.block([[probit, probit @ follows.T], [follows @ probit, own]])

    def _rho(self, steps: Steps) -> Array:
        return steps.regression[self.model.widths[0] :] / jnp.sqrt(steps.variances)

    def _report(self, vector: Array, data: Data) -> Array:
        steps, width, unit = self._split(vector), self.model.widths[0], data.units.response_scale
        coefficients = jnp.concatenate([steps.regression[:width], steps.probit])
        linear = estimands.from_coefficients(self.model, coefficients, data)
        scales, loadings = unit * jnp.sqrt(steps.variances), unit * steps.regression[width:]
        return jnp.concatenate([linear, scales, self._rho(steps), loadings])


def _with_corner(covariance: Array, corner: Array) -> Array:
    """Replace the first parameters' covariance, keeping the others' regression on them."""
    size = len(corner)
    whiten = invert_root(cholesky(covariance[:size, :size] + 1e-9 * corner))
    follows = jnp.vstack([jnp.eye(size), covariance[size:, :size] @ whiten.T @ whiten])
    return covariance + follows @ (corner - covariance[:size, :size]) @ follows.T
