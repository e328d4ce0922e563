"""Draw the docs' chart of ppo_feng_cpu, from the curves.csv of its run."""

import sys
from pathlib import Path

import pandas as pd

from ddcm_jax.report.charts import BLACK, learning_curve

if __name__ == "__main__":
    curve = 100 * pd.read_csv(sys.argv[1], index_col="episodes").fulfilment.rename("ppo_feng_cpu")
    title, levels = "Requests served on five_region, in percent", {"the paper": (87, BLACK)}
    chart = learning_curve(title, "days of training", curve, levels, "linear")
    (Path(__file__).parents[1] / "docs" / "ppo_feng_cpu.svg").write_text(chart + "\n", "utf-8")
