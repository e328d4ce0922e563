"""Which states can still complete the day.

Staying is always allowed, so it is enough to know the last step at which a person may be in each
zone with each vehicle class. *Direct* deadlines count on one trip to the next agenda item, or home,
and cost time in proportion to the zones. *Exact* ones allow any chain of free activities too.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.day.dynamics import DayModel
from ddcm_jax.day.rules import HOME, Rules

NONE = -1


class Deadlines(NamedTuple):
    """The last step from which the day is feasible, by items started. It is NONE if none is."""

    away: Int[AnyArray, "*persons items+1 classes zones"]
    home: Int[AnyArray, "*persons items+1"]


class Entries(NamedTuple):
    """The utility of a start and its minimum duration, by step of arrival; −∞ if not allowed."""

    shared: Float[Array, "segments steps+1 purposes zones"]
    item: Float[Array, "persons items+1 steps+1"]


def _last_departures(
    rules: Rules,
    travel: Int[Array, "periods modes origins targets"],
    accepted: Bool[Array, "steps+1 classes targets"],
) -> Int[Array, "classes origins"]:
    """Find the last step at which some trip leaves each origin and has an accepted arrival."""
    steps, lags = rules.clock.steps, max(rules.longest_trip)
    step, period = np.arange(steps), np.arange(len(travel))
    arrival = np.minimum(step + np.arange(1, lags + 1)[:, None], steps)
    in_period = (rules.period == period[:, None])[:, None, None, None]
    works = in_period & jnp.moveaxis(accepted[arrival], 1, -1)
    last = jnp.where(works, step.astype(np.int16), NONE).max(axis=-1)
    last = jnp.pad(last, ((0, 0), (1, 0), (0, 0), (0, 0)), constant_values=NONE)
    target = np.arange(travel.shape[-1])

    def by_mode(mode: int) -> Int[Array, "origins"]:
        found = last[period[:, None, None], travel[:, mode], rules.mode_class[mode], target]
        return reduce(jnp.maximum, found).max(axis=-1)

    none = jnp.full(travel.shape[2], NONE, jnp.int16)
    modes = (rules.modes_of(vehicle_class) for vehicle_class in range(rules.classes))
    return jnp.stack([reduce(jnp.maximum, map(by_mode, own), none) for own in modes])


def deadlines(model: DayModel, entries: Entries, row: Int[Array, ""], exact: bool) -> Deadlines:
    """One person's deadlines. A trip or a start with a utility of −∞ does not count."""
    rules, person = model.rules, model.persons.take(row)
    agenda, steps = person.agenda, rules.clock.steps
    step, may_start = jnp.arange(steps + 1), entries.shared[person.segment] > -jnp.inf

    def trips_to(zone: Array | slice) -> Int[Array, "periods modes zones targets"]:
        # In one index, or each person would copy their segment's whole table.
        possible = model.utilities.trip[person.segment, :, :, :, zone] > -jnp.inf
        return jnp.where(possible, rules.travel_steps[..., zone], 0).reshape(
            *possible.shape[:3], -1
        )

    to_home = trips_to(person.home)

    def layer(done: Array, found: Deadlines) -> Deadlines:
        item = agenda.length - done
        final, zone = done == 0, agenda.zone[item]
        in_time = step[:, None] + agenda.min_steps[item] <= found.away[item + 1, :, zone]
        accepted = (entries.item[row, item, :, None] > -jnp.inf) & in_time
        to_item = _last_departures(rules, trips_to(zone), accepted[:, :, None])

        def or_via_home(leave: Int[Array, "classes zones"]) -> Deadlines:
            home = jnp.where(person.owns, leave[:, person.home], NONE).max()
            home = jnp.where(final, steps, home).astype(jnp.int16)
            accepted = may_start[:, HOME, person.home] & (step < home)
            accepted = jnp.broadcast_to(accepted[:, None, None], (steps + 1, rules.classes, 1))
            leave = jnp.maximum(leave, _last_departures(rules, to_home, accepted))
            return Deadlines(rules.after_transfers(jnp.maximum, leave), home)

        def one_more_stop(carry: tuple[Deadlines, Array]) -> tuple[Deadlines, Array]:
            away = carry[0].away
            accepted = jnp.zeros((steps + 1, *away.shape), bool)
            for purpose, minimum in list(enumerate(rules.min_steps))[1:]:
                accepted |= may_start[:, None, purpose] & (step[:, None, None] + minimum <= away)
            onward = _last_departures(rules, trips_to(slice(None)), accepted)
            wider = or_via_home(jnp.maximum(to_item, onward))
            return wider, (wider.away > away).any()

        this = or_via_home(to_item)
        if exact:
            this = lax.while_loop(lambda carry: carry[1], one_more_stop, (this, jnp.array(True)))[0]
        return Deadlines(found.away.at[item].set(this.away), found.home.at[item].set(this.home))

    layers = len(agenda.zone) + 1
    shapes = ((layers, rules.classes, rules.zones), (layers,))
    nothing = Deadlines._make(jnp.full(shape, NONE, jnp.int16) for shape in shapes)
    return lax.fori_loop(0, agenda.length + 1, layer, nothing)
