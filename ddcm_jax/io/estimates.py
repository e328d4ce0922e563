"""The parts of a parameter table that estimation reads, and the covariance table."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ddcm_jax.day.types import EVERYONE, Parameters, Region, name_key
from ddcm_jax.io.folder import read_tables


def label(name: str, segment: str) -> str:
    return name if segment == EVERYONE else f"{name}[{segment}]"


class Cells:
    """Some rows of a region's parameter table, as one vector."""

    def __init__(self, region: Region, rows: Any) -> None:
        self.rows, self.parameters = list(rows), region.parameters
        self.labels = [label(*row) for row in self.rows]
        names, segments = self.parameters.names, [EVERYONE, *region.segments]
        self.index: tuple[Int[np.ndarray, "rows"], ...] = (
            np.array([names.index(name) for name, _ in self.rows], int),
            np.array([segments.index(segment) for _, segment in self.rows], int),
        )

    def read(self, parameters: Parameters) -> Float[np.ndarray, "rows"]:
        return np.column_stack([parameters.base, parameters.by_segment])[self.index]

    def written(self, values: Float[np.ndarray, "rows"]) -> Parameters:
        """The region's parameters with these rows set."""
        table = np.column_stack([self.parameters.base, self.parameters.by_segment])
        table[self.index] = values
        return self.parameters.replace(base=table[:, 0], by_segment=table[:, 1:])

    def units(self) -> Parameters:
        """A change of 1 in each row, stacked on a first axis."""
        names, segments = self.parameters.by_segment.shape
        table = np.zeros((len(self.rows), names, 1 + segments))
        table[np.arange(len(table)), *self.index] = 1
        return self.parameters.replace(base=table[..., 0], by_segment=table[..., 1:])


def search_space(region: Region) -> pd.DataFrame:
    """`parameter`, `segment`, `value`, `fixed`, `lower` and `upper`. Rows set later are free."""
    table, rows = region.on_host.tables["parameters"], region.on_host.parameter_rows
    table.require([], ["fixed", "lower", "upper"])
    lower, upper = (table.numbers(end, np.nan, signed=True) for end in ("lower", "upper"))
    table.forbid(lower > upper, "upper", "{} is below the lower bound")
    limits = pd.DataFrame({"fixed": table.flags("fixed", False), "lower": lower, "upper": upper})
    space = pd.DataFrame(list(rows), columns=["parameter", "segment"])
    space = space.assign(value=Cells(region, rows).read(region.parameters)).join(limits)
    return space.assign(fixed=space.fixed.eq(True))


def covariance_table(labels: list[str], covariance: Float[np.ndarray, "rows rows"]) -> pd.DataFrame:
    return pd.DataFrame(covariance, pd.Index(labels, name="parameter"), labels)


def read_covariance(
    region: Region, source: str | PathLike[str] | pd.DataFrame
) -> tuple[list[tuple[str, str]], Float[np.ndarray, "rows directions"]]:
    """The rows of the parameter table that it covers, and a matrix whose square it is."""
    columns = {"covariance": (("parameter",), ())}
    table = read_tables({"covariance": source}, "", columns)["covariance"]
    if len(table) == 0:
        table.fail("it has no rows")
    table.require(map(name_key, table.cells("parameter")[:1]))
    known, labels = region.on_host.parameter_rows, table.names("parameter")
    rows = table.lookup("parameter", [label(*row) for row in known], "parameter")
    table.require(keys := [name_key(own) for own in labels])
    matrix = np.column_stack([table.numbers(key, signed=True) for key in keys]).astype(float)
    spread = np.sqrt(np.abs(np.diag(matrix)))
    spread = np.where(spread > 0, spread, 1)
    correlation = matrix / spread / spread[:, None]
    lopsided = ~np.isclose(correlation, correlation.T, atol=1e-3).all(axis=1)
    table.forbid(lopsided, "parameter", "the row of '{}' differs from its column")
    variances, directions = np.linalg.eigh(correlation)
    if variances[0] < -1e-3:
        table.fail("it is no covariance matrix: it gives some combination a negative variance")
    factor = spread[:, None] * directions * np.sqrt(variances.clip(0))
    return [known[row] for row in rows], factor[:, variances > 0]
