"""Whether an agenda can be met and, if not, which part cannot.

One can always stay longer, so the earliest time at each place decides. Dijkstra's algorithm finds
those times over every chain of trips and stops, from each agenda item to the next.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int

from ddcm_jax.core.arrays import AnyArray, take_rows, with_rows
from ddcm_jax.day.persons import Item, Persons
from ddcm_jax.day.rules import HOME, Rules, Spans
from ddcm_jax.day.slack import NEVER
from ddcm_jax.day.types import Region


class EarliestArrivals(NamedTuple):
    """For each agenda item, and then for home: the first step at which one can be there."""

    at_all: Int[AnyArray, "*persons items+1"]
    in_window: Int[AnyArray, "*persons items+1"]


class _Search(NamedTuple):
    """A place is a vehicle class and a zone. One more class holds only home."""

    ready: Int[Array, "classes+1 zones"]  # the earliest departure known
    done: Bool[Array, "classes+1 zones"]
    at_all: Int[Array, ""]
    in_window: Int[Array, "classes zones"]


def _search_gap(
    rules: Rules,
    periods: Spans,
    hours: Spans,
    person: Persons,
    item: Item,
    ready: Int[Array, "classes+1 zones"],
) -> _Search:
    """Search on from `ready` until `item` is reached, or home if it does not exist."""
    of_class = np.arange(rules.classes)[:, None] == rules.mode_class
    usable = jnp.vstack([rules.modes_after, person.owns[np.array(rules.mode_class)]])
    zone, (first, last) = jnp.arange(rules.zones), rules.window(item)
    is_goal = jnp.where(item.exists, rules.in_place(item, zone), zone == person.home)
    last = jnp.where(item.exists, last - rules.clock.continuous, rules.clock.steps - 1)
    first *= item.exists
    stays = jnp.array(rules.min_steps)[hours.row]

    def unfinished(search: _Search) -> Bool[Array, ""]:
        wanted = search.in_window.max(where=person.owns[:, None] & is_goal, initial=0)
        wanted = jnp.where(item.exists, wanted, search.in_window.min())
        horizon = jnp.maximum(search.at_all, jnp.minimum(wanted, last + 1))
        return search.ready.min(where=~search.done, initial=NEVER) < horizon

    def expand(search: _Search) -> _Search:
        place = jnp.divmod(jnp.where(search.done, NEVER, search.ready).argmin(), rules.zones)
        travel = rules.travel_steps[periods.row, :, place[1]]
        exists = (travel >= rules.clock.shortest_trip) & usable[place[0], :, None]
        begin = jnp.maximum(periods.first, search.ready[place])[:, None, None]

        def arrival(opens: ArrayLike, closes: ArrayLike) -> Int[Array, "classes zones"]:
            depart = jnp.maximum(begin, opens - travel)
            allowed = exists & (depart <= periods.last[:, None, None]) & (depart + travel <= closes)
            by_mode = jnp.where(allowed, depart + travel, NEVER).min(axis=0)
            return jnp.where(of_class[:, :, None], by_mode, NEVER).min(axis=1)

        leave = jax.vmap(arrival)(hours.first, hours.last) + stays[:, None, None]
        is_home = (hours.row == HOME)[:, None, None]
        away = leave.min(axis=0, where=~is_home & rules.present[hours.row, None], initial=NEVER)
        to_home = rules.may_go_home(person.home, zone, place[0] == rules.classes)
        home = leave.min(axis=(0, 1), where=is_home & to_home, initial=NEVER)
        found = jnp.stack([arrival(0, NEVER), arrival(first, last)])
        found = jnp.where(is_goal & (item.exists | to_home), found, NEVER)
        return _Search(
            jnp.minimum(search.ready, jnp.vstack([away, home])),
            search.done.at[place].set(True),
            jnp.minimum(search.at_all, found[0].min()),
            jnp.minimum(search.in_window, found[1]),
        )

    never = jnp.full((rules.classes, rules.zones), NEVER, jnp.int32)
    return lax.while_loop(unfinished, expand, _Search(ready, ready < 0, never[0, 0], never))


@jax.jit
def earliest_arrivals(
    rules: Rules, periods: Spans, hours: Spans, persons: Persons
) -> EarliestArrivals:
    """Search each gap of some persons' agendas, given the spans of the periods and of `open`."""
    nowhere = jnp.full((rules.classes + 1, rules.zones), NEVER, jnp.int32)

    def of_person(person: Persons) -> EarliestArrivals:
        def gap(
            nth: Array, carry: tuple[Array, EarliestArrivals]
        ) -> tuple[Array, EarliestArrivals]:
            (ready, found), item = carry, person.agenda.item(nth)
            search = _search_gap(rules, periods, hours, person, item, ready)
            ready = nowhere.at[:-1].min(search.in_window + item.min_steps)
            return ready, with_rows(
                found, nth, EarliestArrivals(search.at_all, search.in_window.min())
            )

        never = jnp.full(len(person.agenda.zone) + 1, NEVER, jnp.int32)
        start = (nowhere.at[-1, person.home].set(0), EarliestArrivals(never, never))
        return lax.fori_loop(0, person.agenda.length + 1, gap, start)[1]

    return lax.map(of_person, persons)


def explain(region: Region, person: int, arrivals: EarliestArrivals) -> str:
    """Why a person has no feasible day, given their `arrivals`. It is empty if they have one."""
    (arrival, in_window), clock = arrivals, region.rules.clock
    agenda, day_end = take_rows(region.persons.agenda, np.array([person])), clock.label(clock.steps)
    number = np.arange(agenda.length[0]) + 1  # as the user counts them, with the optional ones
    number = number if agenda.optional is None else number[~agenda.optional[0, : len(number)]]
    agenda = take_rows(agenda.required(), 0)
    origin, no_way = "home", "no trips that are open to this person lead there from"
    for nth in range(agenda.length):
        item = agenda.item(nth)
        first, last = region.rules.window(item)
        place = "any zone" if item.any_zone else f"zone {region.zones[item.zone]}"
        name = (
            f"agenda item {number[nth]} ({region.activities[agenda.activity[nth]]} in {place}, "
            f"to start between {clock.label(first)} and {clock.label(last)})"
        )
        if arrival[nth] == NEVER:
            return f"{name} cannot be reached: {no_way} {origin}"
        if in_window[nth] == NEVER:
            cause = f"the earliest arrival is at {clock.label(arrival[nth])}, from {origin}"
            if arrival[nth] < first:
                cause = "no trip that is open to this person arrives in that window"
            elif arrival[nth] == last:
                cause += ", which leaves no slack at all"
            return f"{name} cannot be reached in time: {cause}"
        end = in_window[nth] + item.min_steps
        if end >= clock.steps - clock.shortest_trip:
            return (
                f"{name} ends at {clock.label(end)} at the earliest, "
                f"too late to be home before the day ends at {day_end}"
            )
        origin = f"agenda item {number[nth]}, which ends at {clock.label(end)} or later"
    if agenda.length == 0 or in_window[agenda.length] < NEVER:
        return ""
    if arrival[agenda.length] == NEVER:
        return f"home cannot be reached: {no_way} {origin}"
    return (
        f"home cannot be reached before the day ends at {day_end}: the earliest arrival is at "
        f"{clock.label(arrival[agenda.length])}, from {origin}"
    )
