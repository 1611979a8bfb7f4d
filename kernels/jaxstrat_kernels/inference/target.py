"""What a model must offer to be maximised or sampled."""

from typing import Any, Protocol

from jax import Array


class Target(Protocol):
    """A hashable description of a log density over unconstrained vectors."""

    def starts(self, key: Array, data: Any) -> tuple[Array, Array]:
        """Starting positions, and a square root of a rough covariance."""

    def log_density(self, position: Array, data: Any) -> tuple[Array, Array]:
        """The value and the gradient."""

    def loglik(self, position: Array, log_density: Array, data: Any) -> Array:
        """The log likelihood to show for a mode whose log density is known."""

    def report(self, position: Array, data: Any, key: Array | None = None) -> Array:
        """The quantities of interest. Those that need random draws come last, given a key."""

    def trouble(self, position: Array, flat: Array, data: Any) -> Array:
        """A `Status` for faults that only the model can name, given whether the optimum is flat."""


class AugmentedTarget(Target, Protocol):
    """What the Gibbs kernel needs besides. The density may depend on latents that a chain keeps."""

    def latents(self, data: Any) -> Any:
        """Their first values."""

    def given(self, latents: Any, data: Any) -> Any:
        """The data, with these latents in them."""

    def sweep(self, key: Array, position: Array, data: Any) -> tuple[Array, Any]:
        """A new position and new latents."""


class TemperableTarget(Target, Protocol):
    """What tempering needs besides. The rest of the density counts as the likelihood."""

    def log_prior(self, position: Array, data: Any) -> Array:
        """Differentiable, with the Jacobian of any change of variables."""
