"""The protocol that every model offers to rollouts and learners."""

from collections.abc import Callable
from typing import Protocol

from flax.struct import PyTreeNode
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree


class TimeStep[Obs](PyTreeNode):
    """What an agent sees after a reset or a step.

    A finished episode absorbs: further steps change nothing and earn 0, so a scan of fixed length
    needs no special cases.

    Attributes:
        observation: What a value function reads of the state.
        mask: Which actions are allowed, in a form that the environment chooses.
        reward: The reward of the action just taken, or 0 after a reset.
        discount: The factor on the new state's value, which is 0 once `done`.
        done: Whether the episode has finished.
    """

    observation: Obs
    mask: PyTree
    reward: Float[Array, ""]
    discount: Float[Array, ""]
    done: Bool[Array, ""]


class Environment[Params, State, Action, Obs](Protocol):
    """A model as two pure, unbatched functions. The caller applies `jit`, `vmap` and `scan`."""

    def reset(
        self, key: PRNGKeyArray, params: Params, instance: PyTree
    ) -> tuple[State, TimeStep[Obs]]:
        """Start an episode.

        Args:
            key: A random key.
            params: The model's data.
            instance: What the episode is run for, such as one person of a population.

        Returns:
            The first state and its time step.
        """

    def step(
        self, key: PRNGKeyArray, state: State, action: Action, params: Params
    ) -> tuple[State, TimeStep[Obs]]:
        """Take one action.

        Args:
            key: A random key.
            state: The state before the action.
            action: The action to take.
            params: The model's data.

        Returns:
            The next state and its time step.
        """


class Options[Action, Obs](PyTreeNode):
    """Every action in a state, and where it leads. Each leaf has a first axis of actions.

    Attributes:
        action: The actions.
        reward: Each action's reward, or −∞ if it is not allowed.
        discount: The factor on the value of each next state.
        observation: The observation of each next state.
    """

    action: Action
    reward: Float[Array, "actions"]
    discount: Float[Array, "actions"]
    observation: Obs


class Lookahead[Params, State, Action, Obs](Environment[Params, State, Action, Obs], Protocol):
    """An environment whose transitions are known.

    If it has too many actions to list quickly, it may also offer
    `logit_policy(value, params, instance)`, which returns the same `Policy` in factored form.
    """

    def lookahead(self, state: State, params: Params) -> Options[Action, Obs]:
        """List the actions in a state, with their rewards and next observations.

        Args:
            state: The state to look ahead from.
            params: The model's data.

        Returns:
            The options. At least one is allowed, even when the episode has finished.
        """


class Choice[Action](PyTreeNode):
    action: Action
    log_prob: Float[Array, ""]
    logsum: Float[Array, ""]  # log Σ exp(reward + discount · value of the next observation)


type Policy[State, Action] = Callable[[PRNGKeyArray, State], Choice[Action]]
type Value[Obs] = Callable[[Obs], Float[Array, ""]]
# Called with (weights, params, instance), so it can precompute what an instance's states share.
type ValueFn[Params, Obs] = Callable[[PyTree, Params, PyTree], Value[Obs]]
