"""Exact elasticities of each mode's trips."""

import numpy as np
import pandas as pd

from ddcm_jax.api.simulation import check_run
from ddcm_jax.day.exact.response import VARIABLES
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.response import Responding
from ddcm_jax.runtime.progress import persons_bar


def elasticities(
    region: Region, *, batch_size: int | None = None, progress: bool = False
) -> pd.DataFrame:
    """Compute the exact elasticities of each mode's trips to each mode's time and cost.

    In continuous time, a slower trip also takes time from activities. On the grid, trips keep
    their number of steps, so a change of minutes acts through the utility alone.

    Args:
        region: The region whose trips respond.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        The `elasticity` of the trips by `mode` to the `variable` of all trips by `changed_mode`.
    """
    check_run(region, batch_size)
    with persons_bar(region.person_ids, progress) as bar:
        work = Responding(region, bar.update)
        solve_population(region, work, batch_size)
    axes = {"variable": VARIABLES, "changed_mode": region.modes, "mode": region.modes}
    index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    elasticity = work.by_variable() / np.where(work.trips > 0, work.trips, np.nan)
    return pd.DataFrame({"elasticity": elasticity.ravel()}, index).reset_index()
