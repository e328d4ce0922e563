"""The records that an import could not use as they were."""

import numpy as np
import pandas as pd
from jaxtyping import Bool

from ddcm_jax.io.table import Table, tidy

COLUMNS = ["file", "line", "column", "cell", "reason"]
FEW, MAX_SHARE = 3, 0.5  # past both, the fault lies in the mapping or the file


class Problems:
    def __init__(self) -> None:
        self.parts: list[pd.DataFrame] = []

    def note(
        self, table: Table, wrong: Bool[np.ndarray, "rows"], column: str, reason: str, fix: str = ""
    ) -> None:
        """Count some rows. If a `fix` is given and most rows are wrong, stop with it instead."""
        if fix and wrong.any() and (wrong.all() or wrong.sum() > max(FEW, MAX_SHARE * len(wrong))):
            cause = f"'{{}}' {reason.partition(', so')[0]}, as in {wrong.sum():,} of"
            table.forbid(wrong, column, f"{cause} {len(wrong):,} rows. {fix}")
        if wrong.any():
            cells = table.frame[column][wrong]
            texts = ["" if pd.isna(cell) else tidy(cell) for cell in cells]
            name = table.source.replace("\\", "/").rpartition("/")[2]
            self.parts.append(
                pd.DataFrame(
                    dict(zip(COLUMNS, (name, cells.index, column, texts, reason), strict=True))
                )
            )

    def table(self) -> pd.DataFrame:
        parts = self.parts or [pd.DataFrame(columns=COLUMNS)]
        return pd.concat(parts, ignore_index=True).drop_duplicates(ignore_index=True)

    def lines(self) -> list[str]:
        """One for each column and reason, with the commonest cells."""
        lines = []
        for (file, column, reason), own in self.table().groupby(
            ["file", "column", "reason"], sort=False
        ):
            cells = ", ".join(repr(cell) for cell in own.cell.value_counts().index[:3])
            lines.append(f"  {len(own):,} in {file}: {column} ({cells}) {reason}")
        return ["Records that could not be used as they were:"] * bool(lines) + lines
