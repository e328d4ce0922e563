"""One action at a time: the mask, the transition, the utility and the environment.

Every function is pure and unbatched; apply `jit`, `vmap` and `grad` yourself.
"""

from dataclasses import dataclass
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ddcm_jax.core.environment import TimeStep
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import whole_number
from ddcm_jax.day.behaviour import features_of
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.regrid import on_grid
from ddcm_jax.day.rules import HOME, Rules, Trip
from ddcm_jax.day.types import Parameters, Region, Utilities
from ddcm_jax.day.utility import stay_utility

NO_MODE = -1


class DayModel(PyTreeNode):
    """A region as arrays on the device, which are the `params` of `DayEnv`.

    Attributes:
        rules: The clock, the travel times and the rules of what may be done.
        persons: Each person's home, segment, vehicles and agenda.
        utilities: The tables that the region's utility function returned.
        discount: The discount factor γ.
    """

    rules: Rules
    persons: Persons
    utilities: Utilities
    discount: Float[Array, ""]


class State(PyTreeNode):
    """Where a person is in their day: all that their later choices depend on.

    Attributes:
        person: The person's row in `model.persons`.
        step: The time, in steps from the start of the day.
        zone: The zone that the person is in.
        activity: The current purpose. `rules.agenda_purpose` means the item started last.
        extra: τ, the steps spent at the activity beyond its minimum duration, up to a cap.
        mode: The mode of the last trip, or −1 before the first.
        items_started: How many agenda items the person has started.
    """

    person: Int[Array, ""]
    step: Int[Array, ""]
    zone: Int[Array, ""]
    activity: Int[Array, ""]
    extra: Int[Array, ""]
    mode: Int[Array, ""]
    items_started: Int[Array, ""]


class Action(PyTreeNode):
    """One choice: to stay for a step, or to travel and start an activity.

    Attributes:
        go: True to travel. False to stay, which ignores the other fields.
        mode: The trip's mode.
        destination: The trip's destination zone.
        purpose: 0 for home, a free activity's number, or `rules.agenda_purpose` for the next item.
    """

    go: Bool[ArrayLike, ""]
    mode: Int[ArrayLike, ""] = 0
    destination: Int[ArrayLike, ""] = 0
    purpose: Int[ArrayLike, ""] = 0


class ActionMask(PyTreeNode):
    """The actions that the rules allow in a state. They need not lead on to a feasible day.

    Attributes:
        stay: Whether the person may stay.
        go: Whether they may travel, by mode, destination and purpose.
    """

    stay: Bool[Array, ""]
    go: Bool[Array, "modes zones purposes+1"]


def day_model(region: Region, parameters: Parameters | None = None) -> DayModel:
    """Put a region's rules, persons and utilities on the device.

    Args:
        region: The region.
        parameters: Values to use instead of the region's. The result is differentiable in them.

    Returns:
        The model that `DayEnv` and the functions of one action take.
    """
    if parameters is not None:
        region = region.replace(parameters=parameters)
    if features := features_of(region):
        raise InputError(
            f"the step kernels and the learners cannot express this region's {features[0]}; "
            "the exact solver can"
        )
    return plain_model(region)


def plain_model(region: Region) -> DayModel:
    """The model of a region without its optional behaviours."""
    return _day_model(on_grid(region).replace(host=None))


@jax.jit
def _day_model(region: Region) -> DayModel:
    utilities = region.utility_fn(region.parameters, region)
    discount = jnp.asarray(region.discount, utilities.rate.dtype)
    return DayModel(region.rules, region.persons, utilities, discount)


def initial_state(model: DayModel, person: Int[ArrayLike, ""]) -> State:
    """Make a person's state at the start of the day.

    Args:
        model: The result of `day_model`.
        person: The person's row, not their identifier.

    Returns:
        The state at home in step 0.
    """
    if not isinstance(person, jax.Array):  # JAX would clamp an identifier mistaken for a row
        whole_number("person's row", np.asarray(person)[()], 0, len(model.persons.home) - 1)
    zero = jnp.zeros((), jnp.int32)
    person = jnp.asarray(person, jnp.int32)
    return State(person, zero, model.persons.home[person], zero + HOME, zero, zero + NO_MODE, zero)


def _may_go(
    model: DayModel, state: State, mode: Int[Array, "*trips"], zone: Int[Array, "*trips"]
) -> Bool[Array, "*trips purposes+1"]:
    rules, person = model.rules, model.persons.take(state.person)
    at_home, item = state.activity == HOME, person.agenda.item(state.items_started)
    trip = rules.trip(state.step, mode, state.zone, zone)
    possible = trip.exists & rules.usable_modes(person.owns, at_home, state.mode)[mode]
    possible &= jnp.greater(_end_weight(model, state), -jnp.inf)
    return possible[..., None] & rules.startable(person.home, item, at_home, zone, trip.arrival)


def _end_weight(model: DayModel, state: State) -> Float[ArrayLike, ""]:
    item_minimum = model.persons.agenda.min_steps[state.person, state.items_started - 1]
    return model.rules.end_weight(state.activity, state.extra, item_minimum)


def action_mask(model: DayModel, state: State) -> ActionMask:
    """Find the actions that the rules allow in a state.

    Args:
        model: The result of `day_model`.
        state: One state, without batch axes.

    Returns:
        The mask. It always allows Stay, and nothing else once the day has finished.
    """
    chex.assert_rank(state.step, 0)
    mode, zone = jnp.indices(model.rules.travel_steps.shape[1:3])
    return ActionMask(stay=jnp.ones((), bool), go=_may_go(model, state, mode, zone))


def _trip_and_minimum(model: DayModel, state: State, action: Action) -> tuple[Trip, Int[Array, ""]]:
    """A Go action's trip, and the step at which the minimum duration after it ends."""
    chex.assert_rank([state.step, jnp.asarray(action.go)], 0)
    trip = model.rules.trip(state.step, action.mode, state.zone, action.destination)
    item_minimum = model.persons.agenda.min_steps[state.person, state.items_started]
    return trip, trip.arrival + model.rules.minimum(action.purpose, item_minimum)


def transition(model: DayModel, state: State, action: Action) -> State:
    """Find the state that an action leads to.

    Args:
        model: The result of `day_model`.
        state: One state, without batch axes.
        action: An action that `action_mask` allows. This is not checked.

    Returns:
        The state a step later for Stay, or after the trip and the minimum duration for Go.
    """
    rules = model.rules
    _, ready = _trip_and_minimum(model, state, action)
    gone = state.replace(
        step=ready,
        zone=action.destination,
        activity=action.purpose,
        extra=0,
        mode=action.mode,
        items_started=state.items_started + (action.purpose == rules.agenda_purpose),
    )
    stayed = state.replace(step=state.step + 1, extra=jnp.minimum(state.extra + 1, rules.max_extra))
    return _select(action.go, gone, stayed)


def _of_activity(
    model: DayModel, state: State, purpose: ArrayLike, item: Array, part: str, *where: ArrayLike
) -> Array:
    """One part of an activity's utility, at a step and a zone if it depends on them."""
    shared = getattr(model.utilities, part)[model.persons.segment[state.person], purpose, *where]
    own = getattr(model.utilities, f"item_{part}")[state.person, item, *where[:1]]
    return jnp.where(purpose == model.rules.agenda_purpose, own, shared)


def stay_reward(model: DayModel, state: State) -> Float[Array, ""]:
    current = partial(_of_activity, model, state, state.activity, state.items_started - 1)
    rate = current("rate", state.step, state.zone)
    return stay_utility(model.rules.clock, rate, current("duration"), state.extra)


def utility(model: DayModel, state: State, action: Action) -> Float[Array, ""]:
    """Compute an action's utility u(s, a), without its Gumbel error.

    Args:
        model: The result of `day_model`.
        state: One state, without batch axes.
        action: An action that `action_mask` allows. This is not checked.

    Returns:
        For Stay, the utility of one step. For Go, that of the trip, the start and the minimum
        duration of the next activity, and any utility of ending the current one.
    """
    rules, utilities = model.rules, model.utilities
    (entry, arrival, _), ready = _trip_and_minimum(model, state, action)
    segment = model.persons.segment[state.person]
    item, zone = state.items_started, action.destination

    def minimum(rate: Array, step: Array) -> Float[Array, ""]:
        return stay_utility(rules.clock, rate, 0, 0).sum(where=(step >= arrival) & (step < ready))

    soon = arrival + jnp.arange(max(rules.min_steps))
    earned = jnp.where(
        action.purpose == rules.agenda_purpose,
        minimum(utilities.item_rate[state.person, item], jnp.arange(rules.clock.steps)),
        minimum(utilities.rate[segment, action.purpose, soon, zone], soon),
    )
    start = _of_activity(model, state, action.purpose, item, "start", arrival, zone)
    go = utilities.trip[segment, *entry] + start + earned + _end_weight(model, state)
    return jnp.where(action.go, go, stay_reward(model, state))


def _select(condition: ArrayLike, chosen: State, other: State) -> State:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b).astype(jnp.int32), chosen, other)


@dataclass(frozen=True)
class DayEnv:
    """The day model as an `Environment`. An instance is a person's row; the state is observed.

    A forbidden action ends the day. It earns −∞, as does any end but at home with the agenda done.
    The keys are unused, because transitions are deterministic.
    """

    def reset(
        self, key: PRNGKeyArray, params: DayModel, instance: Int[ArrayLike, ""]
    ) -> tuple[State, TimeStep[State]]:
        """Start the day of the person in row `instance`, as `Environment.reset` describes."""
        state = initial_state(params, instance)
        return state, _time_step(params, state, jnp.zeros_like(params.discount))

    def step(
        self, key: PRNGKeyArray, state: State, action: Action, params: DayModel
    ) -> tuple[State, TimeStep[State]]:
        """Take one `Action`, as `Environment.step` describes."""
        last_step = params.rules.clock.steps
        may_go = _may_go(params, state, jnp.asarray(action.mode), jnp.asarray(action.destination))
        choice = jnp.array([action.mode, action.destination, action.purpose])
        sizes = np.array([*params.rules.travel_steps.shape[1:3], len(may_go)])
        exists = ((choice >= 0) & (choice < sizes)).all()
        allowed = ~jnp.asarray(action.go, bool) | (exists & may_go[action.purpose])
        after = _select(allowed, transition(params, state, action), state.replace(step=last_step))
        items_left = params.persons.agenda.length[state.person] - after.items_started
        complete = params.rules.completes(after.activity, items_left)
        valid = allowed & ((after.step < last_step) | complete)
        reward = jnp.where(valid, utility(params, state, action), -jnp.inf)

        finished = state.step >= last_step
        after = _select(finished, state, after)
        return after, _time_step(params, after, jnp.where(finished, 0, reward))


def _time_step(model: DayModel, state: State, reward: Float[Array, ""]) -> TimeStep[State]:
    done = state.step >= model.rules.clock.steps
    discount = jnp.where(done, 0, model.discount)
    return TimeStep(state, action_mask(model, state), reward, discount, done)
