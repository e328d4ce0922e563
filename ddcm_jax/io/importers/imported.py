"""What an import gives."""

from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True, repr=False)
class Imported:
    """`tables` are for `load_region` or `load_fleet`. `summary` says what was found and assumed."""

    tables: dict[str, pd.DataFrame]
    summary: str
    metrics: dict[str, Any]
