"""Outcome families: one small file each."""

from typing import Protocol

from jax import Array

from jaxstrat_kernels.links import Factor


class Family(Protocol):
    """The distribution of a response, given its linear index and perhaps a scale."""

    @property
    def linear(self) -> bool:
        """Whether the mean is the index itself, so that averages need no pass over cells."""

    @property
    def conjugate(self) -> bool:
        """Whether `residual` turns the family into a normal regression."""

    def factor(
        self, response: Array, observed: Array, index: Array, inverse_scale: Array
    ) -> tuple[Factor, Array, Array]:
        """The density (1 where `observed` is 0) and its log's slopes in index and log scale."""

    def mean(self, index: Array) -> Array:
        """The response's expected value."""

    def draw(self, uniform: Array, index: Array, scale: Array) -> Array:
        """A response, made from a uniform draw."""

    def residual(self, uniform: Array, response: Array, index: Array) -> Array:
        """The response or its imputed latent variable, less the index."""
