"""The environment that the day's learners train in."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from ddcm_jax.core.environment import Options, Policy, TimeStep, Value
from ddcm_jax.day.approx.lookahead import FactoredLookahead
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.dynamics import (
    Action,
    ActionMask,
    DayEnv,
    State,
    action_mask,
    transition,
    utility,
)


@dataclass(frozen=True)
class SafeDayEnv:
    """The day as a `Lookahead` environment, whose mask leads into no dead end.

    Its params are the result of `safe_model`. Otherwise it resets and steps as `DayEnv` does.

    Attributes:
        by_mode: Whether values may differ between modes of one vehicle class. False is faster.
        masks: Whether time steps carry a mask. If not, their `mask` is None.
    """

    by_mode: bool = True
    masks: bool = True

    def reset(
        self, key: PRNGKeyArray, params: SafeModel, instance: Int[ArrayLike, ""]
    ) -> tuple[State, TimeStep[State]]:
        """Start a day as `DayEnv.reset` does, with the mask that avoids dead ends."""
        return self._masked(params, *DayEnv().reset(key, params.day, instance))

    def step(
        self, key: PRNGKeyArray, state: State, action: Action, params: SafeModel
    ) -> tuple[State, TimeStep[State]]:
        """Take an action as `DayEnv.step` does, with the mask that avoids dead ends."""
        return self._masked(params, *DayEnv().step(key, state, action, params.day))

    def lookahead(self, state: State, params: SafeModel) -> Options[Action, State]:
        """List the actions in a state, with their utilities and next states.

        Args:
            state: The state to look ahead from.
            params: The result of `safe_model`.

        Returns:
            Stay, and then every Go in the order of the mask's axes.
        """
        day, go = params.day, action_mask(params.day, state).go
        axes = np.pad(np.indices(go.shape, np.int32).reshape(3, -1), ((0, 0), (1, 0)))
        action = Action(jnp.arange(go.size + 1) > 0, *map(jnp.asarray, axes))
        after = jax.vmap(transition, (None, None, 0))(day, state, action)
        reward = jax.vmap(utility, (None, None, 0))(day, state, action)
        allowed = jnp.append(True, go.ravel()) & (jax.vmap(params.slack)(after) >= 0)
        last = day.rules.clock.steps
        absorbed = jnp.where(action.go, -jnp.inf, 0)
        reward = jnp.where(state.step >= last, absorbed, jnp.where(allowed, reward, -jnp.inf))
        return Options(action, reward, jnp.where(after.step < last, day.discount, 0), after)

    def logit_policy(self, value: Value, params: SafeModel, instance: Int[Array, ""]) -> Policy:
        """Make the logit policy in factored form, without listing every action.

        Args:
            value: The value of one state.
            params: The result of `safe_model`.
            instance: The person's row.

        Returns:
            A function of a key and a state that draws an action.
        """
        row = jnp.asarray(instance, jnp.int32)
        return FactoredLookahead(params, value, row, self.by_mode).policy()

    def _masked(
        self, params: SafeModel, state: State, seen: TimeStep
    ) -> tuple[State, TimeStep[State]]:
        if not self.masks:
            return state, seen.replace(mask=None)
        # Allow the options to which `lookahead` gives a finite reward, without computing rewards.
        day, entries, rules = params.day, params.entries, params.day.rules
        segment = day.persons.segment[state.person]

        def stays_feasible(action: Action) -> Array:
            return params.slack(transition(day, state, action)) >= 0

        def may_go(mode: Array, zone: Array, purpose: Array) -> Array:
            trip, arrival, _ = rules.trip(state.step, mode, state.zone, zone)
            entry = jnp.where(
                purpose == rules.agenda_purpose,
                entries.item[state.person, state.items_started, arrival],
                entries.shared[segment, arrival, purpose, zone],
            )
            possible = day.utilities.trip[segment, *trip] + entry > -jnp.inf
            return possible & stays_feasible(Action(True, mode, zone, purpose))

        go = seen.mask.go & jnp.vectorize(may_go)(*jnp.indices(seen.mask.go.shape, sparse=True))
        stay = stays_feasible(Action(False)) | (state.step >= rules.clock.steps)
        return state, seen.replace(mask=ActionMask(stay, go))
