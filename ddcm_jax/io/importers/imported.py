"""The result of an import."""

from dataclasses import dataclass, field

import pandas as pd

from ddcm_jax.io.output import Metrics


@dataclass(frozen=True, repr=False)
class Imported:
    """The tables of a region or a fleet, made from other data.

    Attributes:
        tables: The frames by table name, for `load_region` or `load_fleet`.
        summary: A text that says what was found and what was assumed.
        metrics: The figures that `ddcm` writes to `metrics.json`.
        problems: The records of a region that could not be used as they were, with the reasons.
    """

    tables: dict[str, pd.DataFrame]
    summary: str
    metrics: Metrics
    problems: pd.DataFrame = field(default_factory=pd.DataFrame)
