"""What each environment shows an agent, and what the agent's actions mean."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.approx.env import SafeDayEnv
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.dynamics import Action
from ddcm_jax.day.types import Region
from ddcm_jax.engine.batches import prepare
from ddcm_jax.fleet.arrays import same_zone
from ddcm_jax.fleet.dynamics import carry_out, first_minute, next_minute
from ddcm_jax.fleet.env import FleetEnv
from ddcm_jax.fleet.policies.acting import ZonePlan, plan_actions
from ddcm_jax.fleet.policies.perceptron import counts
from ddcm_jax.fleet.types import Fleet, FleetState

MOVE_RANGE = 5.0  # the logit of moving, at an action of 1
MAX_LOG_COUNT = 25.0


class Task:
    """One episode's pure functions. `step` gives the next state, the reward and `done`."""

    params: PyTree
    action_space: spaces.Space
    highest = 1.0  # of any observation

    def reset(self, key: PRNGKeyArray, params: PyTree) -> PyTree:
        raise NotImplementedError

    def step(
        self, key: PRNGKeyArray, params: PyTree, state: PyTree, action: Array
    ) -> tuple[PyTree, Array, Array]:
        raise NotImplementedError

    def observe(self, params: PyTree, state: PyTree) -> Float[Array, "features"]:
        raise NotImplementedError

    def mask(self, params: PyTree, state: PyTree) -> Bool[Array, "actions"] | None:
        return None


class AtomicTask(Task):
    """An action is origin × zones + destination. One whose origin has no car does nothing."""

    highest = MAX_LOG_COUNT

    def __init__(self, fleet: Fleet) -> None:
        self.params = fleet.replace(recorded=None)
        self.action_space = spaces.Discrete(len(fleet.zones) ** 2)

    def reset(self, key: PRNGKeyArray, params: Fleet) -> FleetState:
        return first_minute(key, params)

    def step(
        self, key: PRNGKeyArray, params: Fleet, state: FleetState, action: Array
    ) -> tuple[FleetState, Array, Array]:
        state, seen = FleetEnv().step(key, state, jnp.divmod(action, len(params.zones)), params)
        return state, seen.reward, seen.done

    def observe(self, params: Fleet, state: FleetState) -> Float[Array, "features"]:
        return jnp.append(state.minute / params.horizon, jnp.log1p(counts(state, params.slots)))

    def mask(self, params: Fleet, state: FleetState) -> Bool[Array, "actions"] | None:
        return (state.available.any(axis=0) | (state.minute >= params.horizon)).repeat(
            len(params.zones)
        )


class ZoneTask(AtomicTask):
    """An action is a minute's plan. At 0 it accepts every request, and moves few cars."""

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self.action_space = spaces.Box(-1, 1, (2 * len(fleet.zones) ** 2,), np.float32)

    def step(
        self, key: PRNGKeyArray, params: Fleet, state: FleetState, action: Array
    ) -> tuple[FleetState, Array, Array]:
        zones, keys = len(params.zones), jax.random.split(key)
        accept, move = action.clip(-1, 1).reshape(2, zones, zones, 1)
        plan = ZonePlan(1 + accept, jnp.exp(MOVE_RANGE * (move - ~same_zone(zones))))
        one_day = jax.tree.map(lambda part: part[..., None] if part.ndim else part, state)
        state, outcome = carry_out(params, state, plan_actions(keys[:1], one_day, plan)[..., 0])
        return (
            next_minute(keys[1], params, state),
            outcome.reward,
            state.minute + 1 >= params.horizon,
        )

    def mask(self, params: Fleet, state: FleetState) -> None:
        return None


class DayTask(Task):
    """Action 0 is Stay, and the others are Go. A forbidden one counts as the first allowed."""

    def __init__(self, region: Region) -> None:
        self.params, rules = prepare(region), region.rules
        if not np.any(self.params.feasible):
            raise InputError("nobody in the region has a feasible day")
        self.choices = (len(region.modes), rules.zones, rules.agenda_purpose + 1)
        self.action_space = spaces.Discrete(1 + int(np.prod(self.choices)))
        self.segments = len(region.segments)

    def reset(self, key: PRNGKeyArray, params: SafeModel) -> PyTree:
        person = jax.random.choice(
            key, len(params.feasible), p=params.feasible / params.feasible.sum()
        )
        state, seen = SafeDayEnv().reset(key, params, person)
        return state, seen.mask

    def step(
        self, key: PRNGKeyArray, params: SafeModel, state: PyTree, action: Array
    ) -> tuple[PyTree, Array, Array]:
        allowed = self.mask(params, state)
        action = jnp.where(allowed[action], action, allowed.argmax())
        go = jnp.unravel_index((action - 1).clip(0), self.choices)
        after, seen = SafeDayEnv().step(key, state[0], Action(action > 0, *go), params)
        return (after, seen.mask), seen.reward, seen.done

    def observe(self, params: SafeModel, state: PyTree) -> Float[Array, "features"]:
        now, rules, (modes, zones, purposes) = state[0], params.day.rules, self.choices
        person, steps = params.day.persons.take(now.person), rules.clock.steps
        item, items = person.agenda.item(now.items_started), len(person.agenda.zone)
        times = item.exists * jnp.stack([item.first_start, item.last_start, item.min_steps]) / steps
        shares = [
            now.step / steps,
            now.extra / max(rules.max_extra, 1),
            (person.agenda.length - now.items_started) / items,
        ]
        kinds = [
            (now.zone, zones),
            (now.activity, purposes),
            (now.mode, modes),
            (person.home, zones),
        ]
        kinds += [(jnp.where(item.exists, item.zone, -1), zones), (person.segment, self.segments)]
        return jnp.concatenate(
            [
                jnp.stack(shares),
                times.clip(max=1),
                person.owns[1:],
                *(jax.nn.one_hot(*own) for own in kinds),
            ]
        )

    def mask(self, params: SafeModel, state: PyTree) -> Bool[Array, "actions"]:
        return jnp.append(state[1].stay, state[1].go)
