"""The result of an import."""

from dataclasses import dataclass

import pandas as pd

from ddcm_jax.io.output import Metrics


@dataclass(frozen=True, repr=False)
class Imported:
    """The tables of a region or a fleet, made from other data.

    Attributes:
        tables: The frames by table name, for `load_region` or `load_fleet`.
        summary: A text that says what was found and what was assumed.
        metrics: The figures that `ddcm` writes to `metrics.json`.
    """

    tables: dict[str, pd.DataFrame]
    summary: str
    metrics: Metrics
