"""Draw days from each solved chunk, and collect their trips."""

import jax
import numpy as np
from jaxtyping import Bool, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.sampling import seed_words
from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.links import Solution
from ddcm_jax.day.exact.sampler import Days, Jobs, sample_days
from ddcm_jax.day.latent import drawn_classes
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.slack import Gaps
from ddcm_jax.day.timing import Timetable
from ddcm_jax.day.trips import Trips
from ddcm_jax.day.types import Region
from ddcm_jax.engine.loop import Advance, Compiler, is_abandoned, padded_rows
from ddcm_jax.engine.work import Inputs, Solved, Work
from ddcm_jax.runtime.devices import device_limits
from ddcm_jax.runtime.kernel_store import in_results, stored_jit

# In continuous time, the steps blur deadlines. A day that cannot meet them is drawn again.
MAX_ATTEMPTS = 1_000
CALLS_PER_CHUNK = 128  # of the sampler, so that many days are shared out and saved as they go
_sample_days = stored_jit(sample_days)
in_results(Days)


class Sampling(Work):
    def __init__(self, region: Region, days: int, seed: int, advance: Advance) -> None:
        super().__init__(advance)
        self.days, self.region = days, region
        self.timetable = (
            Timetable(region.rules, region.persons) if region.clock.continuous else None
        )
        self.seed, self.classes = seed_words(seed), drawn_classes(region, seed)
        self.jobs, self.given = device_limits().jobs, (days, seed, self.classes)
        self.max_persons = max(CALLS_PER_CHUNK * self.jobs // days, 1)
        self.parts: list[Trips] = []

    def compile(self, compile: Compiler, arithmetic: Arithmetic, shapes: Inputs) -> None:
        super().compile(compile, arithmetic, shapes)
        jobs = self._jobs(0, *np.zeros((2, 1), np.int32))
        self.sample = compile(
            _sample_days, arithmetic, *self._given(shapes, self.solve.shapes[0]), jobs
        )

    def _given(self, inputs: Inputs, solution: Solution) -> tuple:
        return inputs.chunk, inputs.utilities, inputs.weights, solution, self.seed

    def _jobs(self, attempt: int, person: np.ndarray, day: np.ndarray) -> Jobs:
        parts = (len(person), attempt, padded_rows(person, self.jobs), padded_rows(day, self.jobs))
        return Jobs._make(np.asarray(part, np.int32) for part in parts)

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        solution, logsum, trusted = self.solved(rows, inputs)
        persons, parts = np.flatnonzero(trusted & (self.classes[rows] == self.latent)), []
        if (gaps := inputs.chunk.gaps) is not None:  # a round that meets none of them is faster
            has_tight = Gaps(*jax.device_get(gaps)).tight.any(axis=1)
            persons = persons[np.argsort(has_tight[persons], kind="stable")]
        pending = np.arange(len(persons) * self.days)
        for attempt in range(MAX_ATTEMPTS):
            failures = [pending[:0]]
            for done in range(0, len(pending), self.jobs):
                if is_abandoned():
                    break
                nth, day = np.divmod(own := pending[done : done + self.jobs], self.days)
                days = self.sample(
                    *self._given(inputs, solution), self._jobs(attempt, persons[nth], day)
                )
                trips, failed = self._trips(jax.device_get(days), rows[persons[nth]], day)
                parts.append(trips)
                failures.append(own[failed])
            if len(pending := np.concatenate(failures)) == 0:
                return Solved(solution.values, logsum, trusted, parts)
        person = self.region.person_ids[rows[persons[pending[0] // self.days]]]
        raise InputError(
            f"person {person!r}: no day that obeys every rule could be drawn, because their agenda "
            "is too tight or their utility too steep for this resolution. Lower "
            "model.resolution_minutes"
        )

    def add(self, rows: Int[np.ndarray, "trusted"], found: list[Trips]) -> None:
        self.parts += map(Trips._make, found)

    def _trips(
        self, days: Days, person: np.ndarray, day: np.ndarray
    ) -> tuple[Trips, Bool[np.ndarray, "jobs"]]:
        """The trips of the days that obey the rules, and which days must be drawn again."""
        visits = days.visits[: len(person)]
        mode, period, zone, purpose, departure = days.record[
            : max(visits.max(), 1), : len(person)
        ].T
        job, before = np.nonzero(np.arange(1, mode.shape[1]) < visits[:, None])
        left, reached = (job, before), (job, before + 1)
        listed = self.region.rules.agenda_purpose
        passed = np.cumsum((purpose - listed + 1).clip(0), axis=1, dtype=np.int16)
        trips = Trips(
            person=person[job].astype(np.int32),
            day=day[job].astype(np.int32),
            tour=np.cumsum(purpose == HOME, axis=1, dtype=np.int16)[left],
            depart=departure[left],
            origin=zone[left].astype(np.int16),
            destination=zone[reached].astype(np.int16),
            mode=mode[reached].astype(np.int16),
            purpose=purpose[reached].clip(max=listed).astype(np.int16),
            items_before=passed[reached] - (purpose[reached] >= listed),
            activity_end=departure[reached],
        )
        failed = visits == 0
        if self.timetable is not None:
            trips, broken = self.timetable.fit(trips, before, period[reached])
            failed[job[broken]] = True
        return (take_rows(trips, ~failed[job]) if failed.any() else trips), failed

    def trips(self) -> Trips:
        return Trips.joined(self.parts)
