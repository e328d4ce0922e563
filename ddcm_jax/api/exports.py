"""Write results for other tools."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from ddcm_jax.api.simulation import Simulation
from ddcm_jax.api.zone_results import Spatial, zone_results, zones_table
from ddcm_jax.core.errors import InputError
from ddcm_jax.io.exporters import export_files, geojson
from ddcm_jax.io.output import Content, publish
from ddcm_jax.io.places import required_places
from ddcm_jax.io.table import Table


def check_geojson(zones: Table | None, kinds: Sequence[str]) -> None:
    """Check the exports of a result that has no simulated days."""
    for kind in kinds:
        if kind != "geojson":
            raise InputError(
                f"export: only geojson can be written without simulated days, not {kind!r}"
            )
        required_places(zones)


def exported(result: Spatial, kinds: Sequence[str]) -> dict[str, Content]:
    files = {}
    if isinstance(result, Simulation):
        files = export_files(result.sampled, kinds)
    else:
        check_geojson(zones_table(result), kinds)
    if "geojson" in kinds:
        files |= geojson.files(required_places(zones_table(result)), *zone_results(result))
    return files


def export(result: Spatial, folder: str | PathLike[str], *kinds: str) -> None:
    """Write results as files for other programs.

    Args:
        result: A `Simulation`, or for "geojson" a `Comparison`, `Accessibility` or `Dispatch` too.
        folder: Where to write. It is created if necessary.
        *kinds: Any of "omx", "matsim", "activitysim" and "geojson".
    """
    publish(Path(folder).expanduser(), exported(result, kinds))
