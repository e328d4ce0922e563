"""Play whole days under a dispatcher."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode, field
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.sampling import seed_key
from ddcm_jax.fleet.arrays import each_day, fold_in, total
from ddcm_jax.fleet.dynamics import (
    action_faults,
    carry_out,
    first_minute,
    next_minute,
    with_recorded,
)
from ddcm_jax.fleet.types import Actions, Fleet, FleetState, Outcome


class Dispatcher(PyTreeNode):
    """A policy that gives every available car its atomic action, once a minute.

    A subclass overrides `decide`, and also `start` and `remember` if it needs a memory.
    """

    # JAX takes two dataclasses with like fields for equal, and may run one's code for the other.
    _class: type | None = field(pytree_node=False, default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_class", type(self))

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.startswith("ddcm_jax.")

    @property
    def policy_name(self) -> str:
        return type(self).__name__

    def start(self, fleet: Fleet, state: FleetState) -> PyTree:
        """Make the memory that the days begin with.

        Args:
            fleet: The fleet.
            state: The first minute's state, with the days on its last axis.

        Returns:
            A pytree of your choice. The default is None.
        """

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: PyTree
    ) -> tuple[Actions, PyTree]:
        """Choose one minute's actions for all the days.

        Args:
            keys: One random key for each day.
            fleet: The fleet.
            state: The state at the start of the minute, with the days on its last axis.
            memory: What `start` or the last `remember` returned.

        Returns:
            Counts of cars by minutes to go, origin, destination and day, and any pytree as a note.
        """
        raise NotImplementedError

    def remember(self, fleet: Fleet, memory: PyTree, minute: Minute) -> PyTree:
        """Update the memory after a minute's actions.

        Args:
            fleet: The fleet.
            memory: The memory that `decide` got.
            minute: The states `before` and `after`, the `actions`, their `outcome` and the `note`.

        Returns:
            The next minute's memory. By default it is unchanged.
        """
        return memory


class Minute(NamedTuple):
    before: FleetState
    actions: Actions
    note: PyTree
    outcome: Outcome
    after: FleetState


class Totals(NamedTuple):
    requests: Int[Array, "days"]
    matches: Int[Array, "days"]
    wait_minutes: Float[Array, "days"]
    empty_minutes: Int[Array, "days"]
    decisions: Int[Array, "days"]
    reward: Float[Array, "days"]


def _totals(minute: Minute) -> Totals:
    matched = total(total(minute.outcome.matched, 2), 1)
    return Totals(
        total(total(minute.before.waiting)),
        total(matched),
        total(matched * each_day(np.arange(len(matched), dtype=np.float32))),
        minute.outcome.empty_minutes,
        total(total(minute.before.available)),
        minute.outcome.reward,
    )


def check_shape(dispatcher: Dispatcher, state: FleetState, actions: object) -> tuple[int, ...]:
    """Return the shape that actions must broadcast to."""
    shape, found = (len(state.available), *state.waiting.shape), getattr(actions, "shape", ())
    if len(found) != len(shape) or any(n not in (1, m) for n, m in zip(found, shape, strict=True)):
        raise InputError(
            f"{dispatcher.policy_name}: its actions have the shape {found}, and must have "
            f"{shape}: minutes to go, origin, destination and day"
        )
    return shape


def play_days[Record](
    keys: PRNGKeyArray,
    fleet: Fleet,
    dispatcher: Dispatcher,
    record: Callable[[Minute], Record],
    told: Fleet | None = None,
    replayed: Int[Array, "days"] | None = None,
) -> tuple[Totals, Record]:
    """Play one day for each key, and return the totals and what `record` keeps of each minute.

    A day's requests depend on its key alone, so every dispatcher meets the same ones. They are
    those of the `replayed` days, if the fleet has such. The dispatcher sees the `told` fleet.
    """
    told = (fleet if told is None else told).replace(recorded=None)

    def begun(state: FleetState) -> FleetState:
        return (
            state
            if replayed is None or fleet.recorded is None
            else with_recorded(fleet, replayed, state)
        )

    demand, choices = jax.vmap(jax.random.split, out_axes=1)(keys)

    def play(carry: tuple[FleetState, PyTree], _: None) -> tuple[tuple, tuple[Totals, Record]]:
        state, memory = carry
        actions, note = dispatcher.decide(fold_in(choices, state.minute), told, state, memory)
        actions = jnp.broadcast_to(actions, check_shape(dispatcher, state, actions))
        after, outcome = carry_out(fleet, state, actions.astype(jnp.int32))
        minute = Minute(state, actions, note, outcome, after)
        following = begun(next_minute(fold_in(demand, state.minute + 1), fleet, after))
        memory = dispatcher.remember(told, memory, minute)
        return (following, memory), (_totals(minute), record(minute))

    state = begun(first_minute(fold_in(demand, 0), fleet))
    memory = dispatcher.start(told, state)
    _, (totals, records) = lax.scan(play, (state, memory), length=fleet.horizon)
    return jax.tree.map(lambda part: part.sum(axis=0), totals), records


class Profile(NamedTuple):
    """Lost requests, idle cars and faults by minute and zone, summed over days."""

    lost: Float[Array, "minutes zones"]
    idle: Float[Array, "minutes zones"]  # after the minute's actions
    faults: Float[Array, "minutes faults zones"] | None  # of a user's dispatcher


def _day_keys(seed: UInt32[Array, "2"], days: Int[Array, "days"]) -> PRNGKeyArray:
    return jax.vmap(jax.random.fold_in, (None, 0))(seed_key(seed), days)


class _Idle(Dispatcher):
    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: None
    ) -> tuple[Actions, None]:
        return jnp.zeros((1, 1, 1, 1), jnp.int32), None


@jax.jit
def requests_of_day(
    seed: UInt32[Array, "2"], fleet: Fleet, day: Int[Array, "1"]
) -> tuple[Int[Array, "minutes origins destinations 1"], Array | None]:
    """The requests that `measure_days` meets on a day, and their fares if they have their own."""

    def record(minute: Minute) -> tuple[Array, Array | None]:
        return minute.before.waiting, minute.before.fares

    return play_days(_day_keys(seed, day), fleet, _Idle(), record, None, day)[1]


@jax.jit
def measure_days(
    seed: UInt32[Array, "2"],
    fleet: Fleet,
    dispatcher: Dispatcher,
    told: Fleet | None,
    days: Int[Array, "days"],
    counted: Bool[Array, "days"],
) -> tuple[Totals, Profile]:
    """Play days by their numbers. If the fleet has recorded days, those are replayed."""

    def record(minute: Minute) -> Profile:
        faults = None if dispatcher.is_built_in else action_faults(minute.before, minute.actions)
        idle = minute.after.resting[0] + minute.after.available[0]
        by_day = Profile(total(minute.after.waiting, 1), idle, faults)
        return jax.tree.map(lambda part: jnp.sum(part, -1, jnp.float32, where=counted), by_day)

    return play_days(_day_keys(seed, days), fleet, dispatcher, record, told, days)
