"""Draw the README's chart: time use in the run that a bare `ddcm` makes."""

from pathlib import Path

import ddcm_jax as ddcm
from ddcm_jax.report.simulation import SimulationCharts

if __name__ == "__main__":
    chart = SimulationCharts(ddcm.simulate(ddcm.load_region("sf25"))).time_use()
    (Path(__file__).parents[1] / "docs" / "time_use.svg").write_text(chart + "\n", "utf-8")
