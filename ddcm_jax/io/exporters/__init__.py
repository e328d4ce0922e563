"""Simulated days in the files that other tools read."""

from collections.abc import Sequence

from ddcm_jax.core.settings import checked, one_of
from ddcm_jax.day.trips import SampledDays
from ddcm_jax.day.types import Region
from ddcm_jax.io.exporters import activitysim, matsim, omx
from ddcm_jax.io.omx import omx_library
from ddcm_jax.io.output import Content
from ddcm_jax.io.places import required_places

EXPORTS = {"omx": omx.files, "matsim": matsim.files, "activitysim": activitysim.files}


def check_exports(region: Region, kinds: Sequence[str]) -> None:
    for kind in kinds:
        checked("export", kind, str, one_of("kind", *EXPORTS, "geojson"))
    if "omx" in kinds:
        omx_library()
    if "geojson" in kinds:
        required_places(region.on_host.tables["zones"])
    if "matsim" in kinds:
        matsim.check(region)


def export_files(result: SampledDays, kinds: Sequence[str]) -> dict[str, Content]:
    check_exports(result.region, kinds)
    return {
        name: content
        for kind in kinds
        if kind in EXPORTS
        for name, content in EXPORTS[kind](result).items()
    }
