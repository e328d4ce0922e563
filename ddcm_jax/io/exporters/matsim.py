"""Plans in MATSim's population format, version 6."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import pandas as pd

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.clock import format_time
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.trips import SampledDays
from ddcm_jax.day.types import Region
from ddcm_jax.io.output import Content
from ddcm_jax.io.places import Places, pyproj, read_places

FILE_NAME = "plans.xml.gz"
HEADER = (
    '<?xml version="1.0" encoding="utf-8"?>\n'
    '<!DOCTYPE {} SYSTEM "http://www.matsim.org/files/dtd/{}.dtd">\n'
)
WALKING = 1.0  # metres a second, in a straight line
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _places(region: Region) -> Places:
    if (places := read_places(region.on_host.tables["zones"])) is None:
        raise InputError("export: MATSim plans need numbers for x and y in every row of zones")
    is_in_metres = places.is_on_earth and pyproj.CRS(places.crs).axis_info[0].unit_name == "metre"
    return places if is_in_metres else places.in_metres()


def _config(result: SampledDays) -> str:
    """Declare the modes and activities, with the speeds and durations of these days."""
    region, trips, places = result.region, result.trip_codes, _places(result.region)
    entry, arrive, _ = trips.by_rules(region)
    metres = np.hypot(*(places.centres[trips.origin] - places.centres[trips.destination]).T)
    seconds = 60 * region.skims["minutes"][entry] * (metres > 0)
    far, long = (np.bincount(trips.mode, own, len(region.modes)) for own in (metres, seconds))
    speeds = dict(
        zip(region.modes, np.where(far * long > 0, far / long.clip(1), WALKING), strict=True)
    )
    stays = pd.Series((trips.activity_end - arrive) * region.rules.clock.step_minutes)
    typical = (
        stays.groupby(trips.activities(region)).median().reindex(range(len(region.activities)))
    )
    typical[HOME] = 12 * 60
    root = Element("config")

    def add(parent: Element, tag: str, name: str, **values: object) -> Element:
        own = SubElement(parent, tag, {"name" if tag == "module" else "type": name})
        for key, value in values.items():
            SubElement(own, "param", name=key, value=str(value))
        return own

    if places.is_on_earth:
        add(root, "module", "global", coordinateSystem=places.crs)
    add(root, "module", "plans", inputPlansFile=FILE_NAME)
    routing = add(root, "module", "routing", clearDefaultTeleportedModeParams="true")
    scoring = add(add(root, "module", "scoring"), "parameterset", "scoringParameters")
    for mode, speed in ({"car": 0, "walk": WALKING, "non_network_walk": WALKING} | speeds).items():
        if mode != "car":  # which MATSim routes on its network
            add(
                routing,
                "parameterset",
                "teleportedModeParameters",
                mode=mode,
                teleportedModeSpeed=f"{speed:.3g}",
                beelineDistanceFactor=1.0,
            )
        add(scoring, "parameterset", "modeParams", mode=mode)
    for name, minutes in zip(region.activities, typical.fillna(60).clip(lower=1), strict=True):
        add(
            scoring,
            "parameterset",
            "activityParams",
            activityType=name,
            typicalDuration=f"{format_time(minutes)}:00",
        )
    indent(root)
    return f"{HEADER.format('config', 'config_v2')}{tostring(root, 'unicode')}\n"


def check(region: Region) -> None:
    _places(region)
    for names in (region.person_ids, region.segments, region.modes, region.activities):
        for name in filter(NOT_IN_XML.search, names):
            raise InputError(f"export: {name!r} has a character that XML cannot hold")


def _lines(result: SampledDays) -> Iterator[str]:
    region, trips, clock = result.region, result.trip_codes, result.region.rules.clock
    where = _places(region)
    places = [f'x="{x}" y="{y}"' for x, y in where.centres.tolist()]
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

    yield HEADER.format("population", "population_v6") + "<population>\n"
    if where.is_on_earth:
        yield (
            '<attributes>\n<attribute name="coordinateReferenceSystem" class="java.lang.String">'
            f"{escape(where.crs)}</attribute>\n</attributes>\n"
        )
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

    return {FILE_NAME: write, "matsim_config.xml": _config(result)}
