"""What the imports of a model and of a survey share: codes, the day's clock and small tables."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from ddcm_jax.core.names import name_key
from ddcm_jax.core.settings import checked
from ddcm_jax.day.clock import GRID_MINUTES, Clock, format_time
from ddcm_jax.io.importers.imported import Imported
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.reading import Source, code_key
from ddcm_jax.io.output import Metrics
from ddcm_jax.io.region import COLUMNS
from ddcm_jax.io.settings import DaySettings
from ddcm_jax.io.table import Table

OTHER, OUTSIDE = (
    "other",
    "(outside)",
)  # for what the region lacks. Estimation leaves such trips out.
EARLY = "is before the day's start, so the trip has no time. An earlier day_start would keep it"


def renamed(
    source: Source, table: Table, column: str, place: Setting, lists: Mapping[str, Setting]
) -> Shaped[np.ndarray, "rows"]:
    """Translate a column of codes to the names that list them. A later list overrides."""
    ours = {code_key(theirs): name for name, listed in lists.items() for theirs in listed.texts()}
    found = table.lookup(column, list(ours), "", code_key, "", strict=False)
    wrong = (found < 0) & ~source.is_missing(table, column)
    fix = f"List it for one of {', '.join(sorted({*lists, OTHER}))}"
    source.problems.note(
        table, wrong, column, f"is not listed under {place.path}, so it counts as {OTHER}", fix
    )
    source.problems.note(
        table,
        (found < 0) & ~wrong,
        column,
        f"is missing, so it counts as {OTHER}",
        "Name another column",
    )
    return np.array([*ours.values(), OTHER], object)[found]


def day_clock(mapping: Setting) -> Clock:
    given = {"day_start": mapping["day_start"].text()} if mapping["day_start"] else {}
    return checked(
        f"{mapping.source}: model", given | {"step_minutes": GRID_MINUTES}, DaySettings
    ).clock()


def activities_table(free: Mapping[str, Setting], min_minutes: float) -> pd.DataFrame:
    rows = []
    for name, own in free.items():
        if name_key(name) == "home":
            own.fail("home is built in; remove it")
        hours = [format_time(own[end].time()) if own[end] else "" for end in ("opens", "closes")]
        rows.append((name, *hours, own["min_minutes"].positive(min_minutes)))
    return pd.DataFrame(rows, columns=COLUMNS["activities"][0])


def modes_table(modes: Mapping[str, Setting]) -> pd.DataFrame:
    rows = [(name, own["vehicle"].text("")) for name, own in modes.items()]
    return pd.DataFrame(rows, columns=COLUMNS["modes"][0])


def settings_table(mapping: Setting) -> dict[str, pd.DataFrame]:
    own = pd.DataFrame({"day_start": [format_time(day_clock(mapping).day_start)]})
    return {"region": own} if mapping["day_start"] else {}


def finished(
    source: Source, tables: dict[str, pd.DataFrame], lines: list[str], metrics: Metrics
) -> Imported:
    source.check_missing()
    problems = source.problems.table()
    counts: Metrics = {name: len(table) for name, table in tables.items()}
    tables |= settings_table(source.mapping)
    summary = "\n".join([*lines, *source.problems.lines()])
    return Imported(tables, summary, counts | metrics | {"problems": len(problems)}, problems)
