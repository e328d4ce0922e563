"""All that a result can depend on in a region, so that work on another is never recalled for it."""

from typing import Any

import numpy as np

from ddcm_jax.day.dynamics import day_model
from ddcm_jax.day.types import Region
from ddcm_jax.day.utility import default_utility

PROBED_PERSONS = 64


def region_identity(region: Region) -> Any:
    rules, names = region.rules, (region.modes, region.activities, region.parameters.names)
    limits = (rules.clock, rules.mode_class, rules.longest_trip, rules.min_steps)
    columns = (region.skims, region.zone_columns, region.zone_times, region.persons.columns)
    static = repr((names, limits, region.terms, region.precision, [*map(sorted, columns)]))
    if region.utility_fn is default_utility:
        return region, static
    # A user's function has no digest, so what it gives stands in.
    rows = np.linspace(0, len(region.persons.home) - 1, PROBED_PERSONS).astype(int)
    probed = region.replace(host=None, persons=region.persons.take(rows))
    return region, static, day_model(probed).utilities
