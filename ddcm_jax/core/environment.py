"""The protocol that every model offers to rollouts and learners."""

from collections.abc import Callable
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


class Options(PyTreeNode):
    """Every action in a state, and where it leads. Each leaf has a first axis of actions."""

    action: Any
    reward: Float[Array, "actions"]  # −∞ for an action that may not be taken
    discount: Float[Array, "actions"]
    observation: Any


class Lookahead(Environment, Protocol):
    """An environment whose transitions are known.

    If it has too many actions to list quickly, it may also offer
    `logit_policy(value, params, instance)`, which returns the same `Policy` in factored form.
    """

    def lookahead(self, state: Any, params: Any) -> Options:
        """The options in `state`. At least one is open, even when the episode has finished."""


class Choice(PyTreeNode):
    action: Any
    log_prob: Float[Array, ""]
    logsum: Float[Array, ""]  # log Σ exp(reward + discount · value of the next observation)


type Policy = Callable[[PRNGKeyArray, Any], Choice]  # (key, state)
type Value = Callable[[Any], Float[Array, ""]]  # of one observation
# (weights, params, instance). It may do once the work that all of an instance's states share.
type ValueFn = Callable[[Any, Any, Any], Value]
