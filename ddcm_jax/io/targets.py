"""The table of observed totals and shares that calibration aims for."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ddcm_jax.core.names import name_key
from ddcm_jax.day.types import EVERYONE, Region
from ddcm_jax.io.folder import TableSource, read_tables
from ddcm_jax.io.table import Table

COLUMNS = {"targets": (("by", "name"), ("trips", "share", "segment", "parameter"))}
GROUPINGS = ("mode", "purpose", "hour", "segment", "all")
MAX_TARGETS = 1_000


class Targets(NamedTuple):
    table: Table
    by: list[str]
    position: Int[np.ndarray, "targets"]  # among the modes, activities or hours; else 0
    segments: Bool[np.ndarray, "targets segments"]  # whose trips count
    value: Float[np.ndarray, "targets"]
    is_share: Bool[np.ndarray, "targets"]
    parameter: list[str]  # blank for the usual one


def _positions(table: Table, by: str, region: Region) -> Int[np.ndarray, "rows"]:
    if by == "hour":
        minutes = region.clock.since_start(table.times("name"))
        table.forbid(
            (minutes % 60 > 0) | (minutes >= 24 * 60),
            "name",
            "{} does not begin one of the day's 24 hours",
        )
        return (minutes // 60).astype(np.int32)
    names = {"mode": region.modes, "purpose": region.activities, "segment": region.segments}
    return table.lookup("name", names[by], by)


def read_targets(region: Region, source: TableSource) -> Targets:
    table = read_tables({"targets": source}, "", COLUMNS)["targets"]
    if not 0 < len(table) <= MAX_TARGETS:
        table.fail(f"it has {len(table):,} rows, and must have from 1 to {MAX_TARGETS:,}")
    table.forbid_other_name("segment", "segment", "with blank cells")
    table.forbid_other_name("parameter", "param|constant", "with blank cells")
    by, position = table.lookup("by", GROUPINGS, "grouping"), np.zeros(len(table), np.int32)
    for number, name in enumerate(GROUPINGS[:-1]):
        if (rows := by == number).any():
            position[rows] = _positions(table.rows(rows), name, region)
    segment = table.lookup("segment", [*region.segments, EVERYONE], "segment", blank=EVERYONE)
    everyone, of_segment = segment == len(region.segments), by == GROUPINGS.index("segment")
    table.forbid(
        of_segment & ~everyone & (segment != position), "segment", "'{}' differs from the name"
    )
    segment, position = np.where(of_segment, position, segment), position * ~of_segment
    table.forbid_repeats(np.array([*map(str, zip(by, position, segment, strict=True))]), "total")

    trips, share = (table.numbers(column, np.nan).astype(float) for column in ("trips", "share"))
    for row in np.flatnonzero(np.isnan(trips) == np.isnan(share))[:1]:
        table.fail("give either its trips or its share", int(row))
    table.forbid(share >= 1, "share", "{} is not below 1; write 25% as 0.25")
    table.forbid(
        (share > 0) & (by == GROUPINGS.index("all")),
        "share",
        "all trips have no share; give their number",
    )
    for column, values in {"trips": trips, "share": share}.items():
        table.forbid(
            values == 0, column, "no finite constant gives 0; remove the alternative instead"
        )
    segments = (segment[:, None] == np.arange(len(region.segments))) | (
        segment[:, None] == len(region.segments)
    )
    parameters = [name_key(name) for name in table.cells("parameter", "")]
    return Targets(
        table,
        [GROUPINGS[own] for own in by],
        position,
        segments,
        np.fmax(trips, share),
        share > 0,
        parameters,
    )
