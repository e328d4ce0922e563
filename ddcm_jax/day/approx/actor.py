"""The day's policy for PPO: a logit in u + γ f(s′), where the actor f has a value's form.

Its normaliser sums over thousands of trips. A ratio of two policies needs only the ratio of their
normalisers, which the stay and two drawn trips estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from ddcm_jax.core.environment import Policy, TimeStep, Value, ValueFn
from ddcm_jax.day.approx.env import SafeDayEnv
from ddcm_jax.day.approx.lookahead import FactoredLookahead
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.dynamics import Action, State, transition
from ddcm_jax.rl.actor_critic import ActorCritic
from ddcm_jax.rl.ppo import PPO, PPOState
from ddcm_jax.rl.rollout import Progress


class Drawn(NamedTuple):
    """A drawn action with three alternatives that estimate the normaliser: Stay and two trips."""

    action: Action
    log_prob: Float[Array, ""]
    after: State
    later: Float[Array, "3"]  # γ f, when it was drawn
    chance: Float[Array, "3"]


class _Choices(NamedTuple):
    lookahead: FactoredLookahead
    draw: Policy[State, Action]
    actor: Value[State]
    state: State

    def _later(self, after: State) -> Float[Array, "3"]:
        day = self.lookahead.model.day
        return jnp.where(
            after.step < day.rules.clock.steps, day.discount * jax.vmap(self.actor)(after), 0
        )

    def sample(self, key: PRNGKeyArray) -> Drawn:
        draws = jax.vmap(self.draw, (0, None))(jax.random.split(key), self.state)
        own = jax.tree.map(lambda part: part[0], draws)
        # A drawn action names a trip even if it stays.
        rivals = jax.tree.map(lambda part: part[np.array([0, 0, 1])], draws.action)
        rivals = rivals.replace(go=np.array([False, True, True]))
        after = jax.vmap(transition, (None, None, 0))(self.lookahead.model.day, self.state, rivals)
        stay = jnp.exp(jnp.minimum(self.lookahead.stay(self.state) - own.logsum, 0))
        chance = jnp.stack([stay, (1 - stay) / 2, (1 - stay) / 2])
        return Drawn(own.action, own.log_prob, after, self._later(after), chance)

    def log_prob(self, drawn: Drawn) -> Float[Array, ""]:
        change = self._later(drawn.after) - drawn.later
        own = jnp.where(drawn.action.go, change[1], change[0])
        return drawn.log_prob + own - jnp.log(drawn.chance @ jnp.exp(change))


@dataclass(frozen=True)
class DayActor:
    """The environment and the policy of an `ActorCritic`."""

    env: SafeDayEnv
    value: ValueFn[SafeModel, State]

    def reset(
        self, key: PRNGKeyArray, params: SafeModel, instance: Array
    ) -> tuple[State, TimeStep]:
        return self.env.reset(key, params, instance)

    def step(
        self, key: PRNGKeyArray, state: State, action: Drawn, params: SafeModel
    ) -> tuple[State, TimeStep]:
        return self.env.step(key, state, action.action, params)

    def __call__(
        self, weights: PyTree, model: SafeModel, row: Array
    ) -> Callable[[State], _Choices]:
        fixed = self.value(lax.stop_gradient(weights), model, row)
        lookahead = FactoredLookahead(model, fixed, row, self.env.by_mode)
        shared = (lookahead, lookahead.policy(), self.value(weights, model, row))
        return lambda state: _Choices(*shared, state)


class DayPPO(PPO[SafeModel, Progress]):
    """PPO with the `value` and `init` of the day's other learners. Actor and critic start equal."""

    agent: ActorCritic[SafeModel, State, Drawn, State]

    @property
    def value(self) -> ValueFn:
        return self.agent.value

    def init(self, weights: PyTree, *_: object) -> PPOState:
        return super().init(weights, weights)
