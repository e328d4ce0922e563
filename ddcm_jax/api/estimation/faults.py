"""The ways in which a reported trip can break the rules."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.day.diary import Reported, TripTimes
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.types import Region
from ddcm_jax.engine.diaries import MAX_DIARY_TRIPS
from ddcm_jax.io.diaries import Survey

# What a fault rules out. Each but the first includes the one before it.
DAYS_END, TRIP, ARRIVAL, DIARY = range(4)


class Fault(NamedTuple):
    wrong: Bool[np.ndarray, "trips"]
    spoils: int
    reason: str
    column: str  # whose cell says more


class Progress(NamedTuple):
    """How far along their agendas the diaries get."""

    items_before: Int[np.ndarray, "trips"]
    unmatched: Bool[np.ndarray, "trips"]  # on the agenda, but to no item that is left
    jumps: Bool[np.ndarray, "trips"]  # over an item that is required
    items_left: Int[np.ndarray, "diaries"]  # that are required, at the end


def follow_agendas(region: Region, survey: Survey) -> Progress:
    """Match each trip on the agenda to the first item left that it fits."""
    trips, rules, agenda = survey.trips, region.rules, region.persons.agenda
    before, position = np.zeros_like(trips.diary), np.arange(agenda.zone.shape[1])
    unmatched, jumps, layer = before < 0, before < 0, np.zeros(len(survey.diaries), int)
    nth = np.arange(len(before)) - np.searchsorted(trips.diary, trips.diary)
    for own in (
        np.flatnonzero(nth == n) for n in range(min(nth.max(initial=-1) + 1, MAX_DIARY_TRIPS))
    ):
        before[own] = layer[trips.diary[own]]
        own = own[trips.purpose[own] == rules.agenda_purpose]
        person, zone, first = (
            part[own, None] for part in (trips.person, trips.destination, before)
        )
        item = agenda.item(person, position)
        fits = (
            item.exists
            & (position >= first)
            & (agenda.activity[person, position] == survey.activity[own, None])
        )
        fits &= rules.in_place(item, zone) | (zone < 0)
        opens, closes = rules.window(item)
        time = survey.arrival[own, None] / rules.clock.step_minutes
        outside = np.nan_to_num(np.maximum(opens - time, time - closes)).clip(0, rules.clock.steps)
        missed = agenda.required_among(person, first, position)
        best = np.where(fits, missed * 2 * rules.clock.steps + outside, np.inf).argmin(axis=1)
        unmatched[own], jumps[own] = ~fits.any(axis=1), missed[np.arange(len(own)), best] > 0
        own, best = own[fits.any(axis=1)], best[fits.any(axis=1)]
        before[own], layer[trips.diary[own]] = best, best + 1
    return Progress(
        before, unmatched, jumps, agenda.items_left(survey.diaries.person.to_numpy(), layer)
    )


def untimed_faults(region: Region, survey: Survey, progress: Progress) -> Iterator[Fault]:
    trips, activity, rules, persons = survey.trips, survey.activity, region.rules, region.persons
    home, to_home = persons.home[trips.person], trips.purpose == HOME

    def before(values: np.ndarray, at_first: np.ndarray | int) -> np.ndarray:
        return np.where(trips.is_first, at_first, np.roll(values, 1))

    yield Fault(np.isnan(trips.minute), TRIP, "a trip has no time of departure", "depart")
    yield Fault(trips.origin < 0, TRIP, "the region has no such zone", "origin")
    yield Fault(trips.destination < 0, ARRIVAL, "the region has no such zone", "destination")
    # Only at home does the state not depend on the mode that led there.
    yield Fault((trips.mode < 0) & ~to_home, ARRIVAL, "the region has no such mode", "mode")
    yield Fault(trips.mode < 0, TRIP, "the region has no such mode", "mode")
    yield Fault(activity < 0, ARRIVAL, "the region has no such activity", "activity")

    strayed, from_home = trips.origin != before(trips.destination, home), before(to_home, True)
    yield Fault(trips.minute >= DAY_MINUTES, ARRIVAL, "a trip leaves after the day's end", "depart")
    yield Fault(strayed & trips.is_first, TRIP, "the day does not begin in the home zone", "origin")
    yield Fault(survey.begins_away, TRIP, "the day does not begin at home", "from_activity")
    yield Fault(strayed, TRIP, "a trip does not begin where the one before it ended", "origin")
    ends_away = trips.is_last & ~rules.completes(trips.purpose, 0)
    yield Fault(ends_away, DAYS_END, "the day does not end at home", "activity")
    not_home = to_home & ~rules.may_go_home(home, trips.destination, from_home)
    yield Fault(
        not_home & (trips.destination != home), ARRIVAL, "home is in another zone", "destination"
    )
    yield Fault(not_home, TRIP, "a trip goes from home to home", "activity")

    owns, each = persons.owns[trips.person], (np.arange(len(home)), trips.mode)
    unusable = ~rules.usable_modes(owns, from_home, before(trips.mode, 0))[each]
    yield Fault(unusable & from_home, TRIP, "it uses a vehicle that the person lacks", "mode")
    yield Fault(unusable, TRIP, "a vehicle is left or taken up away from home", "mode")

    listed = trips.purpose == rules.agenda_purpose
    off_order = "a trip on the agenda is not to its next item"
    yield Fault(progress.unmatched, ARRIVAL, off_order, "activity")
    yield Fault(progress.jumps, TRIP, off_order, "activity")
    not_free = activity >= rules.agenda_purpose
    yield Fault(~listed & not_free, ARRIVAL, "an agenda activity is off the agenda", "activity")
    offered = rules.ever_offered[activity.clip(0, len(rules.present) - 1), trips.destination]
    yield Fault(~listed & ~offered, ARRIVAL, "the zone does not offer the activity", "activity")
    too_many = np.bincount(trips.diary)[trips.diary] > min(rules.clock.steps // 2, MAX_DIARY_TRIPS)
    yield Fault(too_many, DIARY, "it has more trips than the day has room for", "depart")


def timed_faults(region: Region, trips: Reported, timing: TripTimes) -> Iterator[Fault]:
    """Each run that does not fit has at least one."""
    rules, alone = region.rules, ~timing.possible
    unskimmed, listed = timing.arrive < 0, trips.purpose == rules.agenda_purpose
    yield Fault(alone & unskimmed, TRIP, "the skims have no such trip at that time", "mode")
    yield Fault(alone & listed, TRIP, "an agenda item starts outside its window", "depart")
    late = (trips.purpose == HOME) | (timing.arrive >= rules.clock.steps)
    yield Fault(alone & ~late, TRIP, "an activity starts outside its opening hours", "depart")
    yield Fault(alone, TRIP, "a trip ends too near the day's end", "depart")
    # The run is cut at the departure that comes most too early.
    early = np.where(trips.is_first, -np.inf, np.roll(timing.ready, 1) - timing.depart)
    is_worst = np.zeros(len(early), bool)
    is_worst[np.lexsort((early, trips.diary))[trips.is_last]] = True
    tight = is_worst & np.isinf(timing.squared_moves) & ~np.isin(trips.diary, trips.diary[alone])
    yield Fault(
        tight, TRIP, "its trips and minimum durations do not fit between its times", "depart"
    )
