"""The steps of a day, and how clock times fall on them.

On the grid, rules and utilities share one clock. In continuous time there are two: the solver and
the utilities have steps of the resolution, and the rules have steps of one second.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

DAY_MINUTES = 1440
GRID_MINUTES = 15  # the grid's default step, and the unit of time in a continuous day's density


def format_time(minutes: float) -> str:
    """HH:MM from minutes after midnight, counting on past 24:00."""
    return "{:02d}:{:02d}".format(*divmod(int(minutes), 60))


@dataclass(frozen=True)
class Clock:
    """A day in equal steps. All times are in minutes, and clock times count from midnight."""

    step_minutes: float
    day_start: int
    duration_cap_minutes: float
    continuous: bool = False

    @property
    def for_rules(self) -> Clock:
        """The clock on which rules are checked, and the times of trips are given."""
        return replace(self, step_minutes=1 / 60) if self.continuous else self

    @property
    def steps(self) -> int:
        return round(DAY_MINUTES / self.step_minutes)

    @property
    def step_hours(self) -> float:
        return self.step_minutes / 60

    @property
    def shortest_trip(self) -> int:
        """The fewest steps that a trip takes. One less marks a trip that does not exist."""
        return 0 if self.continuous else 1

    @property
    def duration_cap(self) -> int:
        """The largest τ. No stay outlasts the day, so a higher cap would change nothing."""
        return min(int(self.duration_cap_minutes // self.step_minutes), self.steps)

    @property
    def elapsed(self) -> Float[np.ndarray, "steps"]:
        """Minutes from the day's start to each step's beginning, or its middle if continuous."""
        return (np.arange(self.steps) + (0.5 if self.continuous else 0)) * self.step_minutes

    @property
    def description(self) -> str:
        if self.continuous:
            return f"continuous time, at a resolution of {self.step_minutes:g} minutes"
        return f"a grid of {self.step_minutes:g}-minute steps"

    def label(self, step: int) -> str:
        """The time at which a step begins, with seconds if steps are no whole minutes."""
        minutes, seconds = divmod(round(60 * self.step_minutes * int(step)), 60)
        return format_time(self.day_start + minutes) + f":{seconds:02d}" * (
            self.step_minutes % 1 > 0
        )

    def hour(self, step: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """The whole hours from the day's start to these steps."""
        return (self.elapsed // 60).astype(np.int32)[step]

    def to_steps(self, minutes: ArrayLike) -> Int[np.ndarray, "*shape"]:
        """Round up to 1 or more on the grid, and else to the nearest. The cap is past the day."""
        steps = (np.rint if self.continuous else np.ceil)(np.asarray(minutes) / self.step_minutes)
        dtype = np.int32 if self.continuous else np.int16
        return np.clip(steps, self.shortest_trip, self.steps + 1).astype(dtype)

    def since_start(self, time: ArrayLike) -> Float[np.ndarray, "*shape"]:
        """Minutes from the day's start. A time before it means the next morning."""
        minutes = np.asarray(time) - self.day_start
        return np.where(minutes < 0, minutes + DAY_MINUTES, minutes)

    def deadline(self, time: ArrayLike) -> Float[np.ndarray, "*shape"]:
        """As `since_start`, but the day's starting time means its end."""
        minutes = self.since_start(time)
        return np.where(minutes == 0, DAY_MINUTES, minutes)

    def open_steps(self, opens: float, closes: float) -> Bool[np.ndarray, "steps"]:
        """The steps that lie within opening hours. Equal times mean always open."""
        open_minutes = (closes - opens) % DAY_MINUTES or DAY_MINUTES
        return (self.day_start + self.elapsed - opens) % DAY_MINUTES < open_minutes

    def period_of_steps(self, begins: Float[np.ndarray, "periods"]) -> Int[np.ndarray, "steps"]:
        """For each step, the period that began most recently. `begins` must be in order."""
        now = (self.day_start + self.elapsed) % DAY_MINUTES
        return ((np.searchsorted(begins, now, side="right") - 1) % len(begins)).astype(np.int32)

    def window_steps(
        self, earliest: Float[np.ndarray, "*items"], latest: Float[np.ndarray, "*items"]
    ) -> tuple[Int[np.ndarray, "*items"], Int[np.ndarray, "*items"]]:
        """The first and last step that begin in a window, or else the last one before it.

        The window's ends are in minutes from the day's start.
        """
        first, last = (np.round(end / self.step_minutes, 6) for end in (earliest, latest))
        last = np.minimum(np.floor(last), self.steps - 1)
        return np.minimum(np.ceil(first), last).astype(np.int32), last.astype(np.int32)
