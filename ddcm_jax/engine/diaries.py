"""Lay a survey's diaries on the steps of the rules, many trips at a time."""

from collections.abc import Callable
from itertools import pairwise

import jax
import numpy as np

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.diary import Reported, TripTimes, departure_options, least_moves
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import Rules
from ddcm_jax.engine.loop import Compiler, Timing, padded_rows, resident, run_chunks

MAX_DIARY_TRIPS = 256
OPTIONS_AT_A_TIME, TRIPS_AT_A_TIME = 2**20, 4096
# Most diaries fit as they are, or nearly so, and trying every second for them would be slow.
TRIED_MINUTES = (0, 8)


def time_diaries(rules: Rules, persons: Persons, trips: Reported, max_minutes: float) -> TripTimes:
    """Find the least moves. None is more than `max_minutes`, unless to the nearest step."""
    clock, pending = rules.clock, np.arange(len(trips.diary))
    found = TripTimes(pending * 1.0, pending < 0, *np.zeros((3, len(pending)), int))
    tried = [minutes for minutes in TRIED_MINUTES if clock.continuous and minutes < max_minutes]
    for minutes in [*tried, max_minutes]:
        if len(pending) == 0:
            break
        count = (
            min(2 * int(clock.to_steps(minutes)) + 1, clock.steps)
            if clock.continuous
            else clock.steps
        )
        times = _time_within(count, rules, persons, take_rows(trips, pending), max_minutes)
        for column, part in zip(found, times, strict=True):
            column[pending] = part
        # A diary that moves a trip further than was tried would cost more than this.
        pending = pending[times.squared_moves > (minutes + clock.step_minutes) ** 2]
    return found


def _time_within(
    count: int, rules: Rules, persons: Persons, trips: Reported, max_minutes: float
) -> TripTimes:
    """Choose each departure among `count` steps around its report."""
    size = int(np.clip(OPTIONS_AT_A_TIME // count, MAX_DIARY_TRIPS, TRIPS_AT_A_TIME))
    borders, ends = np.append(np.flatnonzero(trips.is_first), len(trips.diary)), [0]
    while ends[-1] < len(trips.diary):
        ends.append(borders[np.searchsorted(borders, ends[-1] + size, side="right") - 1])
    chunks = [np.arange(*pair) for pair in pairwise(ends)]
    rules_here, persons, parts = resident(rules), persons.replace(columns={}), list[TripTimes]()

    def arguments(rows: np.ndarray) -> tuple[Persons, Reported]:
        padded = take_rows(trips, padded_rows(rows, size))
        return persons.take(padded.person), padded

    def build(compile: Compiler) -> Callable[[np.ndarray], TripTimes]:
        look_up = compile(departure_options, count, rules, *arguments(chunks[0]))

        def run(rows: np.ndarray) -> TripTimes:
            options = jax.device_get(look_up(rules_here(), *arguments(rows)))
            options = take_rows(options, slice(len(rows)))
            return least_moves(rules.clock, take_rows(trips, rows), options, max_minutes)

        return run

    run_chunks(chunks, build, lambda _, part: parts.append(part), Timing())
    return TripTimes._make(np.concatenate(column) for column in zip(*parts, strict=True))
