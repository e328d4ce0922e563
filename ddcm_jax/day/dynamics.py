"""One action at a time: the mask, the transition, the utility and the environment.

Every function is pure and unbatched; apply `jit`, `vmap` and `grad` yourself.
"""

from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ddcm_jax.day.types import HOME, Parameters, Persons, Region, Rules, Utilities
from ddcm_jax.day.utility import stay_utility
from ddcm_jax.environment import TimeStep
from ddcm_jax.errors import check_whole

NO_MODE = -1


class DayModel(PyTreeNode):
    """The `params` of the day environment."""

    rules: Rules
    persons: Persons
    utilities: Utilities
    discount: Float[Array, ""]


class State(PyTreeNode):
    person: Int[Array, ""]  # a row of `model.persons`
    step: Int[Array, ""]
    zone: Int[Array, ""]
    activity: Int[Array, ""]  # a purpose; `rules.agenda_purpose` is the item started last
    extra: Int[Array, ""]  # τ
    mode: Int[Array, ""]  # NO_MODE before the first trip
    items_started: Int[Array, ""]  # h


class Action(PyTreeNode):
    """Stay, or Go(mode, destination, purpose). Staying ignores the last three."""

    go: Bool[ArrayLike, ""]
    mode: Int[ArrayLike, ""] = 0
    destination: Int[ArrayLike, ""] = 0
    purpose: Int[ArrayLike, ""] = 0


class ActionMask(PyTreeNode):
    """The actions that the rules allow now. They need not lead on to a complete day."""

    stay: Bool[Array, ""]
    go: Bool[Array, "modes zones purposes+1"]


def day_model(region: Region, parameters: Parameters | None = None) -> DayModel:
    """The region's rules, persons and utilities on the device. Differentiable in `parameters`."""
    if parameters is not None:
        region = region.replace(parameters=parameters)
    return _day_model(region.replace(identifiers=None))


@jax.jit
def _day_model(region: Region) -> DayModel:
    utilities = region.utility_fn(region.parameters, region)
    discount = jnp.asarray(region.discount, utilities.rate.dtype)
    return DayModel(region.rules, region.persons, utilities, discount)


def initial_state(model: DayModel, person: Int[ArrayLike, ""]) -> State:
    if not isinstance(person, jax.Array):  # JAX would clamp an identifier mistaken for a row
        check_whole("person's row", np.asarray(person)[()], 0, len(model.persons.home) - 1)
    zero = jnp.zeros((), jnp.int32)
    person = jnp.asarray(person, jnp.int32)
    return State(person, zero, model.persons.home[person], zero + HOME, zero, zero + NO_MODE, zero)


def usable_modes(
    rules: Rules, owns: Bool[Array, "classes"], at_home: Bool[Array, ""], mode: Int[Array, ""]
) -> Bool[Array, "modes"]:
    """From home, whatever the person owns; elsewhere, the class that they came by."""
    mode_class = jnp.asarray(rules.mode_class)
    return jnp.where(at_home, owns[mode_class], mode_class == mode_class[mode])


def min_steps(rules: Rules, person: Persons, item: Int[Array, ""]) -> Int[Array, "purposes+1"]:
    """Each purpose's minimum duration, for one person whose next agenda item is `item`."""
    return jnp.append(jnp.asarray(rules.min_steps, jnp.int32), person.agenda.min_steps[item])


def startable(
    rules: Rules,
    person: Persons,
    item: Int[Array, ""],
    from_home: Bool[Array, ""],
    zone: Int[Array, "*trips"],
    arrival: Int[Array, "*trips"],
) -> Bool[Array, "*trips purposes+1"]:
    """The purposes that one person may start on arriving in `zone` at step `arrival`."""
    agenda = person.agenda
    home = (zone == person.home) & ~from_home
    free = jnp.moveaxis(rules.offered[1:], 0, -1)[arrival, zone]
    next_item = (
        (item < agenda.length)
        & (zone == agenda.zone[item])
        & (arrival >= agenda.first_start[item])
        & (arrival <= agenda.last_start[item])
    )
    allowed = jnp.concatenate([home[..., None], free, next_item[..., None]], axis=-1)
    return allowed & (arrival[..., None] + min_steps(rules, person, item) <= rules.clock.steps)


def action_mask(model: DayModel, state: State) -> ActionMask:
    """Stay is always allowed; a finished day allows nothing else."""
    chex.assert_rank(state.step, 0)
    rules, person = model.rules, model.persons.take(state.person)
    at_home = state.activity == HOME
    travel = rules.travel_steps[rules.period[state.step], :, state.zone]
    trips = (travel > 0) & usable_modes(rules, person.owns, at_home, state.mode)[:, None]
    zone = jnp.broadcast_to(jnp.arange(rules.zones), travel.shape)
    purposes = startable(rules, person, state.items_started, at_home, zone, state.step + travel)
    return ActionMask(stay=jnp.ones((), bool), go=trips[:, :, None] & purposes)


def _trip_and_minimum(
    model: DayModel, state: State, action: Action
) -> tuple[tuple[ArrayLike, ...], Int[Array, ""], Int[Array, ""]]:
    """Go's skim entry, its arrival step, and the step at which its minimum duration ends."""
    chex.assert_rank([state.step, jnp.asarray(action.go)], 0)
    rules = model.rules
    entry = (rules.period[state.step], action.mode, state.zone, action.destination)
    arrival = state.step + rules.travel_steps[entry]
    minimum = min_steps(rules, model.persons.take(state.person), state.items_started)
    return entry, arrival, arrival + minimum[action.purpose]


def transition(model: DayModel, state: State, action: Action) -> State:
    """The state after an allowed action."""
    rules = model.rules
    _, _, ready = _trip_and_minimum(model, state, action)
    gone = state.replace(
        step=ready,
        zone=action.destination,
        activity=action.purpose,
        extra=0,
        mode=action.mode,
        items_started=state.items_started + (action.purpose == rules.agenda_purpose),
    )
    stayed = state.replace(
        step=state.step + 1, extra=jnp.minimum(state.extra + 1, rules.clock.duration_cap)
    )
    return _select(action.go, gone, stayed)


def utility(model: DayModel, state: State, action: Action) -> Float[Array, ""]:
    """u(state, action) for an allowed action."""
    utilities, clock = model.utilities, model.rules.clock
    segment = model.persons.segment[state.person]

    def profile(purpose: ArrayLike, zone: ArrayLike, item: Array) -> tuple[Array, Array, Array]:
        on_agenda = purpose == model.rules.agenda_purpose
        shared, own = (segment, purpose), (state.person, item)
        return (
            jnp.where(on_agenda, utilities.item_start[own], utilities.start[*shared, :, zone]),
            jnp.where(on_agenda, utilities.item_rate[own], utilities.rate[*shared, :, zone]),
            jnp.where(on_agenda, utilities.item_duration[own], utilities.duration[shared]),
        )

    _, rate, duration = profile(state.activity, state.zone, state.items_started - 1)
    stay = stay_utility(clock, rate[state.step], duration, state.extra)

    entry, arrival, ready = _trip_and_minimum(model, state, action)
    start, rate, _ = profile(action.purpose, action.destination, state.items_started)
    step = jnp.arange(clock.steps)
    minimum = stay_utility(clock, rate, 0, 0).sum(where=(step >= arrival) & (step < ready))
    return jnp.where(action.go, utilities.trip[segment, *entry] + start[arrival] + minimum, stay)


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
    ) -> tuple[State, TimeStep]:
        state = initial_state(params, instance)
        return state, _time_step(params, state, jnp.zeros_like(params.discount))

    def step(
        self, key: PRNGKeyArray, state: State, action: Action, params: DayModel
    ) -> tuple[State, TimeStep]:
        last_step = params.rules.clock.steps
        choice = (action.mode, action.destination, action.purpose)
        may_go = action_mask(params, state).go
        may_go = may_go.at[choice].get(mode="fill", fill_value=False, wrap_negative_indices=False)
        allowed = ~jnp.asarray(action.go, bool) | may_go
        after = _select(allowed, transition(params, state, action), state.replace(step=last_step))
        agenda_done = after.items_started == params.persons.agenda.length[state.person]
        valid = allowed & ((after.step < last_step) | ((after.activity == HOME) & agenda_done))
        reward = jnp.where(valid, utility(params, state, action), -jnp.inf)

        finished = state.step >= last_step
        after = _select(finished, state, after)
        return after, _time_step(params, after, jnp.where(finished, 0, reward))


def _time_step(model: DayModel, state: State, reward: Float[Array, ""]) -> TimeStep:
    done = state.step >= model.rules.clock.steps
    discount = jnp.where(done, 0, model.discount)
    return TimeStep(state, action_mask(model, state), reward, discount, done)
