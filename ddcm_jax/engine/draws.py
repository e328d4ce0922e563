"""Draw days from each solved chunk, and collect their trips."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from ddcm_jax.core.sampling import seed_words
from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.sampler import Days, Jobs, sample_days
from ddcm_jax.day.exact.solver import Solution
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.trips import Trips
from ddcm_jax.day.types import Region
from ddcm_jax.engine.loop import Advance, Compiler, is_abandoned
from ddcm_jax.engine.work import Inputs, Solved, Work
from ddcm_jax.runtime.devices import device_limits

CALLS_PER_CHUNK = 128  # of the sampler, so that many days are shared out and saved as they go
_sample_days = jax.jit(sample_days, static_argnums=0)


class Sampling(Work):
    def __init__(self, region: Region, days: int, seed: int, advance: Advance) -> None:
        super().__init__(advance)
        self.days, self.agenda_purpose = days, region.rules.agenda_purpose
        self.seed = seed_words(seed)
        self.jobs, self.given = device_limits().jobs, (days, seed)
        self.max_persons = max(CALLS_PER_CHUNK * self.jobs // days, 1)
        self.parts: list[Trips] = []

    def compile(self, compile: Compiler, arithmetic: Arithmetic, shapes: Inputs) -> None:
        super().compile(compile, arithmetic, shapes)
        padding = np.zeros(self.jobs, np.int32)
        arguments = self._arguments(shapes, self.solve.shapes[0], 0, padding, padding)
        self.sample = compile(_sample_days, arithmetic, *arguments)

    def _arguments(
        self, inputs: Inputs, solution: Solution, count: int, person: np.ndarray, day: np.ndarray
    ) -> tuple:
        jobs = Jobs._make(np.asarray(part, np.int32) for part in (count, person, day))
        return inputs.chunk, inputs.utilities, inputs.weights.scaling, solution, self.seed, jobs

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        solution, logsum, trusted = self.solved(rows, inputs)
        persons, parts = np.flatnonzero(trusted), []
        wanted = len(persons) * self.days
        for done in range(0, wanted, self.jobs):
            if is_abandoned():
                break
            nth, day = np.divmod(done + np.arange(self.jobs), self.days)
            person, count = persons.take(nth, mode="clip"), min(self.jobs, wanted - done)
            days = self.sample(*self._arguments(inputs, solution, count, person, day))
            parts.append(self._trips(jax.device_get(days), rows[person], day))
        return Solved(solution.values, logsum, trusted, parts)

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        self.parts += map(Trips._make, found)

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
        return Trips.joined(self.parts)
