"""Make the times of days that were drawn in continuous time obey every rule to the second.

The solver's steps blur each deadline, so a drawn time may lie a few minutes past one. Reflecting it
at the limit undoes that blur, where moving it to the limit would pile times up there.
"""

import numpy as np
from jaxtyping import Bool, Int

from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import Rules, Spans
from ddcm_jax.day.trips import Trips


def _nearest_span(
    spans: Spans, row: Int[np.ndarray, "trips"], step: Int[np.ndarray, "trips"]
) -> tuple[Int[np.ndarray, "trips"], Int[np.ndarray, "trips"]]:
    """The first and last step of the row's span that holds `step`, or is nearest to it."""
    distance = np.maximum(spans.first[:, None] - step, step - spans.last[:, None])
    nearest = np.where(spans.row[:, None] == row, distance, 2**30).argmin(axis=0)
    return spans.first[nearest], spans.last[nearest]


class Timetable:
    """Fits drawn days into the rules of one region."""

    def __init__(self, rules: Rules, persons: Persons) -> None:
        self.rules, self.agenda = rules, persons.agenda
        self.periods, self.hours = Spans.of_periods(rules), Spans.of(rules.open)

    def _fits_a_skipped_item(
        self, trips: Trips, nth: Int[np.ndarray, "trips"], arrival: Int[np.ndarray, "trips"]
    ) -> Bool[np.ndarray, "trips"]:
        rules, agenda = self.rules, self.agenda
        started = trips.items_before + (trips.purpose == rules.agenda_purpose)
        first, fits = np.roll(started, 1) * (nth > 0), nth < 0
        for position in range(agenda.zone.shape[1] - 1):
            item = agenda.item(trips.person, position)
            is_same = (
                agenda.activity[trips.person, position]
                == agenda.activity[trips.person, started - 1]
            )
            is_same &= (first <= position) & (position < trips.items_before)
            fits |= (
                is_same
                & rules.in_place(item, trips.destination)
                & rules.may_start_item(item, arrival)
            )
        return fits

    def fit(
        self, trips: Trips, nth: Int[np.ndarray, "trips"], period: Int[np.ndarray, "trips"]
    ) -> tuple[Trips, Bool[np.ndarray, "trips"]]:
        """Move departures as the rules need, and mark the trips for which no time would do.

        `nth` counts each trip within its day. A trip stays in the `period` that it was drawn for.
        """
        rules, listed = self.rules, trips.purpose == self.rules.agenda_purpose
        travel = rules.travel_steps[period, trips.mode, trips.origin, trips.destination]
        item = self.agenda.item(trips.person, trips.items_before * listed)
        hours = _nearest_span(self.hours, trips.purpose, trips.depart + travel)
        opens, closes = np.where(listed, rules.window(item), hours) - travel
        first, last = _nearest_span(self.periods, period, trips.depart)
        first, last = np.maximum(first, opens), np.minimum(last, closes)
        minimum = np.where(
            listed, item.min_steps, np.take(rules.min_steps, trips.purpose, mode="clip")
        )
        busy = travel + minimum

        by_position = [
            np.flatnonzero(nth == position) for position in range(nth.max(initial=0) + 1)
        ]
        for own in by_position[:0:-1]:
            last[own - 1] = np.minimum(last[own - 1], last[own] - busy[own - 1])
        depart = trips.depart.copy()
        for position, own in enumerate(by_position):
            if position:
                first[own] = np.maximum(first[own], depart[own - 1] + busy[own - 1])
            seconds = np.maximum(last[own] - first[own], 0) + 1
            folded = (depart[own] - first[own]) % (2 * seconds)
            depart[own] = first[own] + np.minimum(folded, 2 * seconds - 1 - folded)
        goes_on = np.roll(nth, -1) > 0
        end = np.where(goes_on, np.roll(depart, -1), rules.clock.steps).astype(np.int32)
        broken = first > last
        if self.agenda.optional is not None:
            broken |= listed & self._fits_a_skipped_item(trips, nth, depart + travel)
        if rules.ends is not None:
            stay = end - depart - travel
            broken |= goes_on & ~np.asarray(rules.may_end(trips.purpose, stay, minimum))
        return trips._replace(depart=depart, activity_end=end), broken
