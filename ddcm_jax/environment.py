"""The protocol that every model offers to rollouts and learners."""

from typing import Any, Protocol

from flax.struct import PyTreeNode
from jaxtyping import Array, Bool, Float, PRNGKeyArray


class TimeStep(PyTreeNode):
    """What an agent sees after a reset or a step.

    `discount` multiplies the next state's value, and is 0 once `done`. A finished episode absorbs:
    further steps change nothing and earn 0, so a scan of fixed length needs no special cases.
    """

    observation: Any
    mask: Any
    reward: Float[Array, ""]
    discount: Float[Array, ""]
    done: Bool[Array, ""]


class Environment(Protocol):
    """Two pure, unbatched functions over pytrees. The caller applies `jit`, `vmap` and `scan`."""

    def reset(self, key: PRNGKeyArray, params: Any, instance: Any) -> tuple[Any, TimeStep]:
        """The first state of `instance`, such as one person of a population."""

    def step(self, key: PRNGKeyArray, state: Any, action: Any, params: Any) -> tuple[Any, TimeStep]:
        """The state after `action`."""
