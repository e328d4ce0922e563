"""The fleet behind the environment protocol, one atomic action at a time."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from ddcm_jax.core.environment import TimeStep
from ddcm_jax.fleet.dynamics import atomic_action, carry_out, first_minute, next_minute
from ddcm_jax.fleet.types import Fleet, FleetState


@dataclass(frozen=True)
class FleetEnv:
    """The ride-hailing model as an `Environment`, with one atomic action in each step.

    The params are a `Fleet`, the observation is the state, and there is no instance. An action is
    (origin, destination), and does nothing if its origin has no available car. Once no car is
    available, a step goes on to the next minute in which one is.
    """

    def reset(
        self, key: PRNGKeyArray, params: Fleet, instance: object = None
    ) -> tuple[FleetState, TimeStep[FleetState]]:
        """Start a day with every car idle, as `Environment.reset` describes."""
        return _observed(params, first_minute(key, params), jnp.zeros((), params.reward.dtype))

    def step(
        self,
        key: PRNGKeyArray,
        state: FleetState,
        action: tuple[ArrayLike, ArrayLike],
        params: Fleet,
    ) -> tuple[FleetState, TimeStep[FleetState]]:
        """Apply one atomic action, as `Environment.step` describes."""
        actions = atomic_action(state, *action) * (state.minute < params.horizon)
        state, outcome = carry_out(params, state, actions)
        state = lax.while_loop(
            lambda now: ~now.available.any() & (now.minute < params.horizon),
            lambda now: next_minute(jax.random.fold_in(key, now.minute), params, now),
            state,
        )
        return _observed(params, state, outcome.reward)


def _observed(
    fleet: Fleet, state: FleetState, reward: Float[Array, ""]
) -> tuple[FleetState, TimeStep[FleetState]]:
    done = state.minute >= fleet.horizon
    mask = jnp.broadcast_to((state.available.any(axis=0) | done)[:, None], state.waiting.shape)
    return state, TimeStep(state, mask, reward, (~done).astype(reward.dtype), done)
