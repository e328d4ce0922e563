"""What to do with each solved chunk: draw its days, or add up its expectations."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.expectation import expected_counts, solve_with_trips
from ddcm_jax.day.exact.layout import device_limits
from ddcm_jax.day.exact.population import Compile, Inputs, Solved, Work
from ddcm_jax.day.exact.sampler import Days, Jobs, sample_days
from ddcm_jax.day.exact.solver import Solution
from ddcm_jax.day.types import HOME, Region

_sample_days = jax.jit(sample_days, static_argnums=0)
_solve_with_trips = jax.jit(solve_with_trips, static_argnums=0, donate_argnums=3)
_expected_counts = jax.jit(expected_counts, static_argnums=0)


class Trips(NamedTuple):
    """Sampled trips as positions on the region's axes, in order of person, day and time."""

    person: Int[np.ndarray, "trips"]
    day: Int[np.ndarray, "trips"]
    tour: Int[np.ndarray, "trips"]
    depart: Int[np.ndarray, "trips"]
    origin: Int[np.ndarray, "trips"]
    destination: Int[np.ndarray, "trips"]
    mode: Int[np.ndarray, "trips"]
    purpose: Int[np.ndarray, "trips"]
    items_before: Int[np.ndarray, "trips"]
    activity_end: Int[np.ndarray, "trips"]


class Sampling(Work):
    def __init__(
        self, region: Region, days: int, seed: int, advance: Callable[[int], object]
    ) -> None:
        super().__init__(advance)
        self.days, self.agenda_purpose = days, region.rules.agenda_purpose
        self.seed = np.array(divmod(seed, 2**32), np.uint32)
        self.jobs = device_limits().jobs
        self.parts = [Trips._make(np.zeros(0, np.int16) for _ in Trips._fields)]

    def compile(self, compile: Compile, arithmetic: Arithmetic, shapes: Inputs) -> None:
        super().compile(compile, arithmetic, shapes)
        padding = np.zeros(self.jobs, np.int32)
        arguments = self._arguments(shapes, self.solve.shapes[0], 0, padding, padding)
        self.sample = compile(_sample_days, arithmetic, *arguments)

    def _arguments(
        self, inputs: Inputs, solution: Solution, count: int, person: np.ndarray, day: np.ndarray
    ) -> tuple:
        jobs = Jobs._make(np.asarray(part, np.int32) for part in (count, person, day))
        return inputs.chunk, inputs.utilities, inputs.weights.scaling, solution, self.seed, jobs

    def use(
        self,
        rows: Int[np.ndarray, "chunk"],
        inputs: Inputs,
        solution: Solution,
        trusted: Bool[np.ndarray, "chunk"],
    ) -> None:
        persons = np.flatnonzero(trusted)
        wanted = len(persons) * self.days
        for done in range(0, wanted, self.jobs):
            nth, day = np.divmod(done + np.arange(self.jobs), self.days)
            person, count = persons.take(nth, mode="clip"), min(self.jobs, wanted - done)
            days = self.sample(*self._arguments(inputs, solution, count, person, day))
            self.parts.append(self._trips(jax.device_get(days), rows[person], day))
            self.advance((done + count) // self.days - done // self.days)

    def _trips(self, days: Days, person: np.ndarray, day: np.ndarray) -> Trips:
        record = days.record[:, : max(days.visits.max(), 1)]
        mode, zone, purpose, departure = np.moveaxis(record, -1, 0)
        job, before = np.nonzero(np.arange(1, record.shape[1]) < days.visits[:, None])
        left, reached = (job, before), (job, before + 1)
        return Trips(
            person=person[job].astype(np.int32),
            day=day[job].astype(np.int32),
            tour=np.cumsum(purpose == HOME, axis=1, dtype=np.int16)[left],
            depart=departure[left],
            origin=zone[left],
            destination=zone[reached],
            mode=mode[reached],
            purpose=purpose[reached],
            items_before=np.cumsum(purpose == self.agenda_purpose, axis=1, dtype=np.int16)[left],
            activity_end=departure[reached],
        )

    def trips(self) -> Trips:
        columns = [np.concatenate(column) for column in zip(*self.parts, strict=True)]
        self.parts.clear()
        # One thread draws all of a person's days, in order, so a stable sort keeps that order.
        order = np.argsort(columns[0], kind="stable")
        return Trips._make(columns.pop(0)[order] for _ in Trips._fields)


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
        self.use(rows, inputs, solution, trusted)
        return Solved(solution.values, logsum, trusted)
