"""Write simulated days for other tools."""

from os import PathLike
from pathlib import Path

from ddcm_jax.api.simulation import Simulation
from ddcm_jax.io.exporters import export_files
from ddcm_jax.io.output import publish


def export(result: Simulation, folder: str | PathLike[str], *kinds: str) -> None:
    """Write simulated days as files for other programs.

    Args:
        result: The simulation to write.
        folder: Where to write. It is created if necessary.
        *kinds: Any of "omx", "matsim" and "activitysim".
    """
    publish(Path(folder).expanduser(), export_files(result.sampled, kinds))
