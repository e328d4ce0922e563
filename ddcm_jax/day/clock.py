"""The grid of steps, and how clock times fall on it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

DAY_MINUTES = 1440


def format_time(minutes: float) -> str:
    """HH:MM from minutes after midnight, counting on past 24:00."""
    return "{:02d}:{:02d}".format(*divmod(int(minutes), 60))


@dataclass(frozen=True)
class Clock:
    """All times are in minutes; clock times count from midnight."""

    step_minutes: int
    day_start: int
    duration_cap_minutes: float

    @property
    def steps(self) -> int:
        return DAY_MINUTES // self.step_minutes

    @property
    def step_hours(self) -> float:
        return self.step_minutes / 60

    @property
    def duration_cap(self) -> int:
        """The largest τ. No stay outlasts the day, so a higher cap would change nothing."""
        return min(int(self.duration_cap_minutes // self.step_minutes), self.steps)

    @property
    def elapsed(self) -> Int[np.ndarray, "steps"]:
        """Minutes from the day's start to the beginning of each step."""
        return np.arange(self.steps) * self.step_minutes

    def label(self, step: int) -> str:
        return format_time(self.day_start + step * self.step_minutes)

    def to_steps(self, minutes: ArrayLike) -> Int[np.ndarray, "*shape"]:
        """max(1, ceil(minutes / Δ)), cut off just past the day's length."""
        steps = np.ceil(np.asarray(minutes) / self.step_minutes)
        return np.clip(steps, 1, self.steps + 1).astype(np.int16)

    def since_start(self, time: ArrayLike) -> Float[np.ndarray, "*shape"]:
        """A time before the day's start means the next morning."""
        minutes = np.asarray(time) - self.day_start
        return np.where(minutes < 0, minutes + DAY_MINUTES, minutes)

    def deadline(self, time: ArrayLike) -> Float[np.ndarray, "*shape"]:
        """As `since_start`, but the day's starting time means its end."""
        minutes = self.since_start(time)
        return np.where(minutes == 0, DAY_MINUTES, minutes)

    def open_steps(self, opens: float, closes: float) -> Bool[np.ndarray, "steps"]:
        """The steps that begin within opening hours. Equal times mean always open."""
        open_minutes = (closes - opens) % DAY_MINUTES or DAY_MINUTES
        return (self.day_start + self.elapsed - opens) % DAY_MINUTES < open_minutes

    def period_of_steps(self, begins: Float[np.ndarray, "periods"]) -> Int[np.ndarray, "steps"]:
        """For each step, the period that began most recently by the clock."""
        since_begin = (self.day_start + self.elapsed[:, None] - begins) % DAY_MINUTES
        return since_begin.argmin(axis=1).astype(np.int32)

    def window_steps(
        self, earliest: Float[np.ndarray, "items"], latest: Float[np.ndarray, "items"]
    ) -> tuple[Int[np.ndarray, "items"], Int[np.ndarray, "items"]]:
        """The first and last step that begin in a window, or else the last one before it."""
        first = np.ceil(self.since_start(earliest) / self.step_minutes)
        last = np.minimum(self.deadline(latest) // self.step_minutes, self.steps - 1)
        return np.minimum(first, last).astype(np.int32), last.astype(np.int32)
