"""Plans in MATSim's population format, version 6."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.trips import SampledDays
from ddcm_jax.day.types import Region
from ddcm_jax.io.output import Content

FILE_NAME = "plans.xml.gz"
HEADER = (
    '<?xml version="1.0" encoding="utf-8"?>\n'
    '<!DOCTYPE population SYSTEM "http://www.matsim.org/files/dtd/population_v6.dtd">\n'
)
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check(region: Region) -> None:
    if not {"x", "y"} <= region.zone_columns.keys():
        raise InputError("export: MATSim plans need numbers for x and y in every row of zones")
    for names in (region.person_ids, region.segments, region.modes, region.activities):
        for name in filter(NOT_IN_XML.search, names):
            raise InputError(f"export: {name!r} has a character that XML cannot hold")


def _lines(result: SampledDays) -> Iterator[str]:
    region, trips, clock = result.region, result.trip_codes, result.region.rules.clock
    coordinates = zip(*(region.zone_columns[axis].tolist() for axis in "xy"), strict=True)
    places = [f'x="{x}" y="{y}"' for x, y in coordinates]
    times = [f'"{(clock.label(step) + ":00")[:8]}"' for step in range(clock.steps + 1)]
    kinds, modes = ([*map(quoteattr, names)] for names in (region.activities, region.modes))
    entry, arrive, _ = trips.by_rules(region)
    seconds = np.round(60 * region.skims["minutes"][entry]).astype(int)
    legs = [trips.depart, trips.mode, seconds]
    columns = np.column_stack([*legs, trips.activities(region), trips.destination, arrive])
    days = trips.person.astype(np.int64) * result.days + trips.day
    firsts = np.searchsorted(days, np.arange(len(region.person_ids) * result.days + 1))

    def plan(person: int, day: int) -> Iterator[str]:
        yield f'<plan selected="{"no" if day else "yes"}">\n'
        yield f"<activity type={kinds[HOME]} {places[region.persons.home[person]]}"
        rows = columns[slice(*firsts[person * result.days + day :][:2])]
        for depart, mode, taken, activity, zone, start in rows.tolist():
            yield (
                f" end_time={times[depart]}/>\n<leg mode={modes[mode]} dep_time={times[depart]} "
                f'trav_time="{taken // 3600:02d}:{taken // 60 % 60:02d}:{taken % 60:02d}"/>\n'
                f"<activity type={kinds[activity]} {places[zone]} start_time={times[start]}"
            )
        yield "/>\n</plan>\n"

    yield HEADER + "<population>\n"
    for person in np.flatnonzero(result.feasible).tolist():
        segment = escape(region.segments[region.persons.segment[person]])
        yield (
            f"<person id={quoteattr(region.person_ids[person])}>\n<attributes>\n"
            f'<attribute name="segment" class="java.lang.String">{segment}</attribute>\n'
            f'<attribute name="weight" class="java.lang.Double">{region.persons.weight[person]}'
            "</attribute>\n</attributes>\n"
        )
        yield "".join(line for day in range(result.days) for line in plan(person, day))
        yield "</person>\n"
    yield "</population>\n"


def files(result: SampledDays) -> dict[str, Content]:
    def write(path: Path) -> None:
        with gzip.open(path, "wt", compresslevel=3, encoding="utf-8") as file:
            file.writelines(_lines(result))

    return {FILE_NAME: write}
