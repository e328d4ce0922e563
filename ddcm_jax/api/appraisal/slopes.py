"""The gradients of a region's headline totals by its parameters, from two reverse passes."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from ddcm_jax.day.types import Parameters, Region, Utilities, UtilityFn
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.likelihood import LogsumSlopes
from ddcm_jax.engine.loop import Advance
from ddcm_jax.io.estimates import Cells

BONUS, STEP = "(bonus for each trip)", 1e-5
PASSES = 2


@dataclass(frozen=True)
class _WithBonus:
    utility_fn: UtilityFn

    def __call__(self, parameters: Parameters, region: Region) -> Utilities:
        utilities = self.utility_fn(parameters, region)
        return utilities.replace(trip=utilities.trip + region.zone_columns[BONUS])


def headline_slopes(
    region: Region, cells: Cells, advance: Advance, batch_size: int | None
) -> tuple[Float[np.ndarray, "segments cells"], Float[np.ndarray, "cells"], float]:
    """The slopes of each segment's summed logsums and of all trips, and the seconds of compiling.

    At γ = 1, trips are the logsums' derivative by a bonus for each trip. The order of derivatives
    does not matter, so the trips' gradient is the change in the logsums' gradient with that bonus.
    """
    slopes, seconds = [], 0.0
    for bonus in (0, STEP):
        columns = region.zone_columns | {BONUS: np.full(len(region.zones), float(bonus))}
        own = region.replace(utility_fn=_WithBonus(region.utility_fn), zone_columns=columns)
        work = LogsumSlopes(own, advance)
        seconds += solve_population(own, work, batch_size).timing.compile_seconds
        slopes.append(np.array([*map(cells.read, work.by_segment)]))
    return slopes[0], (slopes[1] - slopes[0]).sum(axis=0) / STEP, seconds
