"""Add up the expectations of each solved chunk."""

import threading
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Int

from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.expectation import expected_counts, solve_with_trips
from ddcm_jax.day.exact.work import Compile, Inputs, Solved, Work
from ddcm_jax.day.types import Region

_solve_with_trips = jax.jit(solve_with_trips, static_argnums=0, donate_argnums=3)
_expected_counts = jax.jit(expected_counts, static_argnums=0)


class Expecting(Work):
    """Each person's expected trips, and totals over persons by their weights."""

    derivatives = True

    def __init__(self, region: Region, advance: Callable[[int], object]) -> None:
        super().__init__(advance)
        self.region, self.lock = region, threading.Lock()
        self.trips = np.full(len(region.persons.home), np.nan)
        self.flows = np.zeros(region.rules.travel_steps.shape)
        by_activity = (len(region.activities), region.clock.steps)
        self.starts, self.hours = np.zeros(by_activity), np.zeros(by_activity)

    def compile(self, compile: Compile, arithmetic: Arithmetic, shapes: Inputs) -> None:
        chunk = shapes.chunk
        self.solve = compile(_solve_with_trips, arithmetic, chunk, shapes.weights, shapes.room)
        solution, per_person = self.solve.shapes[:2]
        self.count = compile(
            _expected_counts, arithmetic, chunk, shapes.utilities, solution, per_person
        )

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        solution, *by_person = self.solve(inputs.chunk, inputs.weights, inputs.room)
        logsum, trusted, trips = (np.asarray(part)[: len(rows)] for part in by_person)
        if trusted.any():
            weight = np.zeros(len(by_person[0]))
            weight[: len(rows)] = self.region.persons.weight[rows] * trusted
            counts = self.count(inputs.chunk, inputs.utilities, solution, weight)
            shared, items = jax.device_get(counts)
            if not all(np.isfinite(part).all() for part in (*shared, *items)):
                # One person's overflow has spoilt the totals, so everyone goes round again.
                return Solved(solution.values, logsum, np.zeros_like(trusted))
            self.trips[rows[trusted]] = trips[trusted]
            activity = self.region.persons.agenda.activity[rows[trusted]]
            with self.lock:
                self.flows += shared.trip
                for sums, part in ((self.starts, "start"), (self.hours, "rate")):
                    sums[: len(shared.start)] += getattr(shared, part).sum(axis=2)
                    np.add.at(sums, activity, getattr(items, part)[np.flatnonzero(trusted)])
        self.advance(int(trusted.sum()))
        return Solved(solution.values, logsum, trusted)
