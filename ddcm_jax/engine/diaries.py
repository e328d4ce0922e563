"""Lay a survey's diaries on the grid of steps, a few thousand trips at a time."""

from collections.abc import Callable
from itertools import pairwise

import jax
import numpy as np

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.diary import GridTimes, Reported, departure_options, least_moves
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import Rules
from ddcm_jax.engine.loop import Compiler, Timing, padded_rows, resident, run_chunks

TRIPS_AT_A_TIME = 4096


def lay_on_grid(rules: Rules, persons: Persons, trips: Reported, max_minutes: float) -> GridTimes:
    """No departure moves by more than `max_minutes`, unless to its nearest step."""
    borders, ends = np.append(np.flatnonzero(trips.is_first), len(trips.diary)), [0]
    while ends[-1] < len(trips.diary):
        ends.append(borders[np.searchsorted(borders, ends[-1] + TRIPS_AT_A_TIME, side="right") - 1])
    chunks = [np.arange(*pair) for pair in pairwise(ends)]
    rules_here, persons = resident(rules), persons.replace(columns={})
    parts = [GridTimes(*np.zeros((2, 0), bool), *np.zeros((3, 0), int))]

    def arguments(rows: np.ndarray) -> tuple[Persons, Reported]:
        padded = take_rows(trips, padded_rows(rows, TRIPS_AT_A_TIME))
        return persons.take(padded.person), padded

    def build(compile: Compiler) -> Callable[[np.ndarray], GridTimes]:
        look_up = compile(departure_options, rules, *arguments(chunks[0]))

        def run(rows: np.ndarray) -> GridTimes:
            options = jax.device_get(look_up(rules_here(), *arguments(rows)))
            options = take_rows(options, slice(len(rows)))
            return least_moves(rules.clock, take_rows(trips, rows), options, max_minutes)

        return run

    if chunks:
        run_chunks(chunks, build, lambda _, part: parts.append(part), Timing())
    return GridTimes._make(np.concatenate(column) for column in zip(*parts, strict=True))
