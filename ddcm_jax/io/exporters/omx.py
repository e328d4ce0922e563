"""Weighted origin-destination matrices, by mode and period."""

import re
from pathlib import Path

import numpy as np

from ddcm_jax.day.trips import SampledDays
from ddcm_jax.io.omx import omx_library
from ddcm_jax.io.output import Content

FILE_NAME = "trips.omx"


def files(result: SampledDays) -> dict[str, Content]:
    def write(path: Path) -> None:
        region, trips, zones = result.region, result.trip_codes, len(result.region.zones)
        period = trips.by_rules(region).entry[0]
        weight = region.persons.weight[trips.person] / result.days
        pair = trips.origin.astype(np.int32) * zones + trips.destination
        with omx_library().open_file(path, "w", shape=(zones, zones)) as file:
            for key in ("OMX_VERSION", "OMX_CREATED_WITH"):  # Java reads only fixed-length text
                file.attrs[key] = np.bytes_(file.attrs[key])
            for at, mode in np.ndindex(len(region.periods), len(region.modes)):
                own = (period == at) & (trips.mode == mode)
                matrix = np.bincount(pair[own], weight[own], zones**2).reshape(zones, zones)
                # A slash would make a group in HDF5.
                name = region.modes[mode].replace("%", "%25").replace("/", "%2F")
                file[f"{name}__{region.periods[at].replace(':', '')}"] = matrix.astype(float)
            numbered = all(re.fullmatch(r"0|[1-9][0-9]{0,8}", zone) for zone in region.zones)
            entries = np.array(region.zones, np.int32) if numbered else np.char.encode(region.zones)
            file.create_mapping("zone", entries)

    return {FILE_NAME: write}
