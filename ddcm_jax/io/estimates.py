"""The parts of a parameter table that estimation reads, and the covariance table."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ddcm_jax.core.names import name_key
from ddcm_jax.day.types import CLASS_PREFIX, EVERYONE, Parameters, Region
from ddcm_jax.io.files import read_table
from ddcm_jax.io.folder import TableSource, read_tables
from ddcm_jax.io.parameters import row_owners
from ddcm_jax.io.table import Table

LIMIT_WORDS = {
    "fixed": r"fixed|^fix$|^constrain|^hold",
    "lower": r"^lower_?(bound|limit)|^min(imum)?$|^lb$",
    "upper": r"^upper_?(bound|limit)|^max(imum)?$|^ub$",
}
SCALE_BOUNDS = {"lower": 0.05, "upper": 1.0}  # of a nest's scale, unless the table gives others
ERROR_TOLERANCE = 0.01  # as a share of a standard error. It allows for a spreadsheet's rounding.


def label(name: str, segment: str) -> str:
    return name if segment == EVERYONE else f"{name}[{segment}]"


class Cells:
    """Some rows of a region's parameter table, as one vector."""

    def __init__(self, region: Region, rows: Iterable[tuple[str, str]]) -> None:
        self.rows, self.parameters = list(rows), region.parameters
        self.labels = [label(*row) for row in self.rows]
        names, segments = self.parameters.names, region.owners
        self.index: tuple[Int[np.ndarray, "rows"], ...] = (
            np.array([names.index(name) for name, _ in self.rows], int),
            np.array([segments.index(segment) for _, segment in self.rows], int),
        )

    def read(self, parameters: Parameters) -> Float[np.ndarray, "rows"]:
        return parameters.table[self.index]

    def written(self, values: Float[np.ndarray, "rows"]) -> Parameters:
        """The region's parameters with these rows set."""
        table = self.parameters.table
        table[self.index] = values
        return self.parameters.with_table(table)

    def units(self) -> Parameters:
        """Return a unit change in each row, stacked along a first axis."""
        table = np.zeros((len(self.rows), *self.parameters.table.shape))
        table[np.arange(len(table)), *self.index] = 1
        return self.parameters.with_table(table)


def search_space(region: Region) -> pd.DataFrame:
    """Tabulate each parameter's value, `fixed` flag and bounds. Rows added later are free."""
    table, rows = region.on_host.tables["parameters"], region.on_host.parameter_rows
    table.require([], ["fixed", "lower", "upper"])
    for column, words in LIMIT_WORDS.items():
        table.forbid_other_name(column, words, "with blank cells")
    lower, upper = (table.numbers(end, np.nan, signed=True) for end in ("lower", "upper"))
    table.forbid(lower > upper, "upper", "{} is below the lower bound")
    limits = pd.DataFrame({"fixed": table.flags("fixed", False), "lower": lower, "upper": upper})
    space = pd.DataFrame(list(rows), columns=["parameter", "segment"])
    space = space.assign(value=Cells(region, rows).read(region.parameters)).join(limits)
    scales = [f"{name_key(nest.name)}.scale" for nest in region.nests]
    is_scale = space.parameter.isin(scales) & (space.segment == EVERYONE)
    for end, bound in SCALE_BOUNDS.items():
        space.loc[is_scale & space[end].isna(), end] = bound
    return space.assign(fixed=space.fixed.eq(True))


def parameter_table(space: pd.DataFrame) -> pd.DataFrame:
    """Write rows' owners as users do: blank for everyone, and latent classes in a column."""
    owner, table = space.segment.astype(str), space.copy()
    is_class = owner.str.startswith(CLASS_PREFIX)
    table["segment"] = owner.mask(is_class | (owner == EVERYONE), "")
    if is_class.any():
        table.insert(2, "class", owner.str.removeprefix(CLASS_PREFIX).where(is_class, ""))
    return table


def covariance_table(
    labels: list[str],
    estimates: Float[np.ndarray, "rows"],
    covariance: Float[np.ndarray, "rows rows"],
) -> pd.DataFrame:
    """Label a covariance matrix, and attach the `estimates` to check later uses against."""
    table = pd.DataFrame(covariance, pd.Index(labels, name="parameter"), labels)
    table.attrs["estimates"] = dict(zip(labels, estimates.tolist(), strict=True))
    return table


def _estimates_in(parameters: Table, errors: pd.Series) -> pd.Series | None:
    """Return a parameter table's values by label, or None if its standard errors differ."""
    names, segments = parameters.cells("parameter"), row_owners(parameters)
    labels = [name_key(label(*map(name_key, row))) for row in zip(names, segments, strict=True)]
    stated = pd.Series(parameters.numbers("std_error", np.nan), labels).reindex(errors.index)
    # A parameter that is not identified has a huge variance, and no error in the table.
    unidentified = [own.startswith("not identified") for own in parameters.cells("note", "")]
    exempt = pd.Series(unidentified, labels).reindex(errors.index, fill_value=False)
    if not (np.isclose(stated, errors, rtol=ERROR_TOLERANCE, atol=0) | exempt).all():
        return None
    return pd.Series(parameters.numbers("value", signed=True), labels)


def _check_belonging(
    region: Region, source: object, table: Table, values: pd.Series, errors: pd.Series
) -> None:
    """Refuse a covariance matrix, with standard `errors`, if it was not estimated at `values`."""
    stated = [_estimates_in(region.on_host.tables["parameters"], errors)]
    if isinstance(source, pd.DataFrame) and "estimates" in source.attrs:
        stated.append(pd.Series(source.attrs["estimates"], dtype=float).rename(name_key))
    elif isinstance(source, str | PathLike):
        file = Path(source).expanduser()
        if (beside := file.with_stem("parameters")).is_file():
            stated.append(_estimates_in(read_table(beside, ("parameter", "value")), errors))
    causes = []
    for estimates in (own.reindex(values.index) for own in stated if own is not None):
        differs = ~((estimates - values).abs() <= ERROR_TOLERANCE * errors + 1e-3 * values.abs())
        if not differs.any():
            return
        name = differs.idxmax()
        causes.append(f"{name} was estimated at {estimates[name]:.6g}, and is {values[name]:.6g}")
    cause = causes[-1] if causes else "their table does not have its standard errors"
    table.fail(
        f"it does not belong to these parameters: {cause}. Give the same estimation's parameters. "
        "If it is meant for these values, put them in the parameter table, with the square roots "
        "of its diagonal in a column std_error"
    )


def read_covariance(
    region: Region, source: TableSource
) -> tuple[list[tuple[str, str]], Float[np.ndarray, "rows directions"]]:
    """Return the parameter rows that a covariance covers, and a factor F with covariance F Fᵀ."""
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
    covered = [known[row] for row in rows]
    values = pd.Series(Cells(region, covered).read(region.parameters), keys)
    errors = pd.Series(np.sqrt(np.diag(matrix).clip(0)), keys)
    _check_belonging(region, source, table, values, errors)
    factor = spread[:, None] * directions * np.sqrt(variances.clip(0))
    return covered, factor[:, variances > 0]
