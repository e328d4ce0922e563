"""Simulated days in the files that other tools read."""

from collections.abc import Sequence

from ddcm_jax.api.simulation import Simulation
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.day.types import Region
from ddcm_jax.io.exporters import activitysim, matsim, omx
from ddcm_jax.io.omx import omx_library
from ddcm_jax.io.output import Content

EXPORTS = {"omx": omx.files, "matsim": matsim.files, "activitysim": activitysim.files}


def check_exports(region: Region, kinds: Sequence[str]) -> None:
    for kind in kinds:
        if kind not in EXPORTS:
            raise InputError(f"export: unknown kind {kind!r}.{suggestion(str(kind), EXPORTS)}")
    if "omx" in kinds:
        omx_library()
    if "matsim" in kinds:
        matsim.check(region)


def export_files(result: Simulation, kinds: Sequence[str]) -> dict[str, Content]:
    check_exports(result.region, kinds)
    return {name: content for kind in kinds for name, content in EXPORTS[kind](result).items()}
