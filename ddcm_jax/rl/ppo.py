"""Proximal policy optimisation.

A step draws a batch from the present policy, fits the critic to it, and then climbs

    Σ weight · min(ratio · A, clip(ratio, 1 − ε, 1 + ε) · A)        ratio = π(a | s) / π_old(a | s)

An `Agent` says how to draw a batch and how to advantages its actions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from flax.struct import PyTreeNode, field
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

MIN_CLIP, MIN_STEP_SHARE = 0.01, 0.05
ADAM = optax.scale_by_adam()


class Advantages(NamedTuple):
    """For rows of a batch. A row may hold many agents' actions, or all the options of one."""

    log_prob: Float[Array, "rows *actions"]  # under the policy that drew the batch
    advantage: Float[Array, "rows *actions"]
    weight: Float[Array, "rows *actions"]  # how often the action was, or would be, taken


class Batch(NamedTuple):
    """Experience, as functions of the numbers of its rows."""

    rows: int | Int[Array, ""]
    log_prob: Callable[[Any, Array], Array]  # (policy weights, rows)
    advantages: Callable[[Any], Callable[[Array], Advantages]]  # (fitted critic)(rows)
    value_error: Callable[[Any, Array], Array] | None  # (critic, rows); None without a critic
    info: Any


class Agent(Protocol):
    def collect(
        self, key: PRNGKeyArray, weights: Any, critic: Any, params: Any, instances: Any
    ) -> Batch: ...

    def penalty(self, weights: Any) -> ArrayLike:
        """Added to the losses of the policy's weights and the critic's."""


class PPOState(PyTreeNode):
    weights: Any  # the policy's
    critic: Any
    optimizer_state: Any
    critic_optimizer_state: Any
    rounds: Int[Array, ""]


def clipped_surrogate(log_ratio: Array, advantage: Array, clip: ArrayLike) -> Array:
    ratio = jnp.exp(log_ratio)
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


class PPO(PyTreeNode):
    """Over `iterations` the clip and `step_size` fall in a line, and `entropy` in a parabola."""

    agent: Agent
    minibatch: int = field(pytree_node=False, default=256)
    epochs: int = field(pytree_node=False, default=3)
    value_epochs: int = field(pytree_node=False, default=3)
    optimizer: optax.GradientTransformation = field(pytree_node=False, default=ADAM)
    step_size: float = 3e-3
    value_step_size: float = 3e-3
    clip: float = 0.2
    entropy: float = 0.0  # what a nat is worth at first, which keeps rare actions in play
    kl_limit: float = 0.012  # a pass over the batch that moves the policy further is the last
    iterations: float = float("inf")

    def init(self, weights: Any, critic: Any = None) -> PPOState:
        policy, critic = jax.tree.map(
            lambda part: jnp.asarray(part, jnp.result_type(part)), (weights, critic)
        )
        optimizers = self.optimizer.init(policy), self.optimizer.init(critic)
        return PPOState(policy, critic, *optimizers, jnp.zeros((), jnp.int32))

    def step(
        self, key: PRNGKeyArray, state: PPOState, params: Any, instances: Any = None
    ) -> tuple[PPOState, Any]:
        keys = jax.random.split(key, 3)
        batch = self.agent.collect(keys[0], state.weights, state.critic, params, instances)
        critic = (state.critic, state.critic_optimizer_state)
        if (value_error := batch.value_error) is not None:

            def value_loss(critic: Any, rows: Array, real: Array) -> tuple[Array, Array]:
                squares = value_error(critic, rows).reshape(len(rows), -1) ** 2
                return squares.mean(where=real[:, None]), jnp.zeros(2)

            fit = (value_loss, self.value_epochs, self.value_step_size)
            critic = self._descend(keys[1], critic, batch.rows, *fit)

        advantages, left = (
            batch.advantages(critic[0]),
            jnp.maximum(1 - state.rounds / self.iterations, 0),
        )
        clip = jnp.maximum(self.clip * left, jnp.minimum(self.clip, MIN_CLIP))

        def policy_loss(weights: Any, rows: Array, real: Array) -> tuple[Array, Array]:
            old = advantages(rows)
            weight = old.weight * real.reshape(-1, *[1] * (old.weight.ndim - 1))
            log_ratio = jnp.where(weight > 0, batch.log_prob(weights, rows) - old.log_prob, 0)
            advantage = old.advantage - self.entropy * left**2 * old.log_prob
            gain = clipped_surrogate(log_ratio, jnp.where(weight > 0, advantage, 0), clip)
            kl = weight * (jnp.expm1(log_ratio) - log_ratio)
            return -(weight * gain).sum() / len(rows), jnp.stack([kl.sum(), weight.sum()])

        maximise = (policy_loss, self.epochs, self.step_size * jnp.maximum(left, MIN_STEP_SHARE))
        policy = self._descend(
            keys[2], (state.weights, state.optimizer_state), batch.rows, *maximise
        )
        return PPOState(policy[0], critic[0], policy[1], critic[1], state.rounds + 1), batch.info

    def _descend(
        self,
        key: PRNGKeyArray,
        start: tuple[Any, Any],
        count: int | Int[Array, ""],
        loss: Callable[[Any, Array, Array], tuple[Array, Float[Array, "2"]]],
        epochs: int,
        step_size: float | Array,
    ) -> tuple[Any, Any]:
        """`loss` also gives a sum of divergences and the weight that it is over."""
        minibatch = min(self.minibatch, count) if isinstance(count, int) else self.minibatch
        stride = (count + minibatch - 1) // minibatch

        def penalised(weights: Any, rows: Array) -> tuple[Array, Array]:
            value, kl = loss(weights, jnp.minimum(rows, count - 1), rows < count)
            return value + self.agent.penalty(weights), kl.astype(jnp.float32)

        def one_pass(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
            # A minibatch takes one row from each stretch of `stride`. So every row has its turn,
            # and nothing is shuffled, whose cost is high and whose length must be known.
            turn = jax.random.randint(jax.random.fold_in(key, carry[1]), (minibatch,), 0, stride)

            def update(nth: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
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
