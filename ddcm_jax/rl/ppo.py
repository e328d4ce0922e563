"""Proximal policy optimisation.

A step draws a batch from the present policy, fits the critic to it, and then maximises

    Σ weight · min(ratio · A, clip(ratio, 1 − ε, 1 + ε) · A)        ratio = π(a | s) / π_old(a | s)

An `Agent` says how to draw a batch and how to estimate its actions' advantages.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from flax.struct import PyTreeNode, field
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from ddcm_jax.core.arrays import strongly_typed

MIN_CLIP, MIN_STEP_SHARE = 0.01, 0.05
ADAM = optax.scale_by_adam()
type _Fit = tuple[PyTree, optax.OptState]  # weights, and their optimizer's state
type _Pass = tuple[_Fit, Int[Array, ""], Bool[Array, ""]]  # fit, passes done, whether to go on


class Advantages(NamedTuple):
    """The advantages in some rows of a batch. A row may hold many actions."""

    log_prob: Float[Array, "rows *actions"]  # under the policy that drew the batch
    advantage: Float[Array, "rows *actions"]
    weight: Float[Array, "rows *actions"]  # how often the action was, or would be, taken


class Batch[Info](NamedTuple):
    """The experience that an agent collected, as functions of row numbers."""

    rows: int | Int[Array, ""]
    log_prob: Callable[[PyTree, Array], Array]  # (policy weights, rows)
    advantages: Callable[[PyTree], Callable[[Array], Advantages]]  # (fitted critic)(rows)
    value_error: Callable[[PyTree, Array], Array] | None  # (critic, rows); None without a critic
    info: Info


class Agent[Params, Info](Protocol):
    def collect(
        self, key: PRNGKeyArray, weights: PyTree, critic: PyTree, params: Params, instances: PyTree
    ) -> Batch[Info]: ...

    def penalty(self, weights: PyTree) -> ArrayLike:
        """Return a regularisation term, which is added to the policy's loss and the critic's."""


class PPOState(PyTreeNode):
    weights: PyTree  # the policy's
    critic: PyTree
    optimizer_state: optax.OptState
    critic_optimizer_state: optax.OptState
    rounds: Int[Array, ""]


def clipped_surrogate(log_ratio: Array, advantage: Array, clip: ArrayLike) -> Array:
    ratio = jnp.exp(log_ratio)
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


class PPO[Params, Info](PyTreeNode):
    """Proximal policy optimisation with the clipped surrogate objective.

    Attributes:
        agent: Collects each batch and estimates its advantages, as `ActorCritic` does.
        minibatch: The rows of the batch in one gradient step.
        epochs: The most passes over the batch for the policy.
        value_epochs: The passes over the batch for the critic.
        optimizer: Transforms each gradient before the step size scales it.
        step_size: The policy's initial step size.
        value_step_size: The critic's step size.
        clip: The initial ε, which bounds the probability ratio to 1 ± ε in the objective.
        entropy: The initial entropy bonus per nat, which keeps the policy exploring.
        kl_limit: A pass whose mean KL divergence from the old policy exceeds this is the last.
        iterations: The steps over which `clip` and `step_size` decay linearly, and `entropy`
            quadratically. By default nothing decays.
    """

    agent: Agent[Params, Info]
    minibatch: int = field(pytree_node=False, default=256)
    epochs: int = field(pytree_node=False, default=3)
    value_epochs: int = field(pytree_node=False, default=3)
    optimizer: optax.GradientTransformation = field(pytree_node=False, default=ADAM)
    step_size: float = 3e-3
    value_step_size: float = 3e-3
    clip: float = 0.2
    entropy: float = 0.0
    kl_limit: float = 0.012
    iterations: float = float("inf")

    def init(self, weights: PyTree, critic: PyTree = None) -> PPOState:
        """Make the learner's first state.

        Args:
            weights: The policy's initial weights.
            critic: The critic's initial weights, if the agent has a critic.

        Returns:
            The state, which holds the current `weights` and `critic`.
        """
        policy, critic = strongly_typed((weights, critic))
        optimizers = self.optimizer.init(policy), self.optimizer.init(critic)
        return PPOState(policy, critic, *optimizers, jnp.zeros((), jnp.int32))

    def step(
        self, key: PRNGKeyArray, state: PPOState, params: Params, instances: PyTree = None
    ) -> tuple[PPOState, Info]:
        """Collect a batch, fit the critic to it, and improve the policy.

        Args:
            key: A random key.
            state: The state from `init` or the previous step.
            params: The environment's data.
            instances: The instances to draw episodes for, along a first axis, if there are any.

        Returns:
            The new state, and the agent's statistics of the batch.
        """
        keys = jax.random.split(key, 3)
        batch = self.agent.collect(keys[0], state.weights, state.critic, params, instances)
        critic = (state.critic, state.critic_optimizer_state)
        if (value_error := batch.value_error) is not None:

            def value_loss(critic: PyTree, rows: Array, real: Array) -> tuple[Array, Array]:
                squares = value_error(critic, rows).reshape(len(rows), -1) ** 2
                return squares.mean(where=real[:, None]), jnp.zeros(2)

            fit = (value_loss, self.value_epochs, self.value_step_size)
            critic = self._descend(keys[1], critic, batch.rows, *fit)

        advantages = batch.advantages(critic[0])
        left = jnp.maximum(1 - state.rounds / self.iterations, 0)
        clip = jnp.maximum(self.clip * left, jnp.minimum(self.clip, MIN_CLIP))

        def policy_loss(weights: PyTree, rows: Array, real: Array) -> tuple[Array, Array]:
            old = advantages(rows)
            weight = old.weight * real.reshape(-1, *[1] * (old.weight.ndim - 1))
            log_ratio = jnp.where(weight > 0, batch.log_prob(weights, rows) - old.log_prob, 0)
            advantage = old.advantage - self.entropy * left**2 * old.log_prob
            gain = clipped_surrogate(log_ratio, jnp.where(weight > 0, advantage, 0), clip)
            kl = weight * (jnp.expm1(log_ratio) - log_ratio)
            return -(weight * gain).sum() / len(rows), jnp.stack([kl.sum(), weight.sum()])

        maximise = (policy_loss, self.epochs, self.step_size * jnp.maximum(left, MIN_STEP_SHARE))
        policy = (state.weights, state.optimizer_state)
        policy = self._descend(keys[2], policy, batch.rows, *maximise)
        return PPOState(policy[0], critic[0], policy[1], critic[1], state.rounds + 1), batch.info

    def _descend(
        self,
        key: PRNGKeyArray,
        start: _Fit,
        count: int | Int[Array, ""],
        loss: Callable[[PyTree, Array, Array], tuple[Array, Float[Array, "2"]]],
        epochs: int,
        step_size: float | Array,
    ) -> _Fit:
        """Run minibatch gradient descent. `loss` also returns a weighted KL sum and its weight."""
        minibatch = min(self.minibatch, count) if isinstance(count, int) else self.minibatch
        stride = (count + minibatch - 1) // minibatch

        def penalised(weights: PyTree, rows: Array) -> tuple[Array, Array]:
            value, kl = loss(weights, jnp.minimum(rows, count - 1), rows < count)
            return value + self.agent.penalty(weights), kl.astype(jnp.float32)

        def one_pass(carry: _Pass) -> _Pass:
            # A minibatch takes one row from each run of `stride` rows, so a pass uses every row.
            # This avoids a shuffle, which is slow and needs a static number of rows.
            turn = jax.random.randint(jax.random.fold_in(key, carry[1]), (minibatch,), 0, stride)

            def update(nth: Array, carry: tuple[_Fit, Array]) -> tuple[_Fit, Array]:
                (weights, optimizer_state), moved = carry
                rows = jnp.arange(minibatch) * stride + (turn + nth) % stride
                gradient, kl = jax.grad(penalised, has_aux=True)(weights, rows)
                change, optimizer_state = self.optimizer.update(gradient, optimizer_state, weights)
                weights = optax.tree.add_scale(weights, -step_size, change)
                return (weights, optimizer_state), moved + kl

            fitted, moved = lax.fori_loop(0, stride, update, (carry[0], jnp.zeros(2, jnp.float32)))
            return fitted, carry[1] + 1, moved[0] <= self.kl_limit * moved[1]

        carry = (start, jnp.int32(0), jnp.array(True))
        return lax.while_loop(lambda carry: (carry[1] < epochs) & carry[2], one_pass, carry)[0]
