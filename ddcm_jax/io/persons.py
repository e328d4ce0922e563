"""The `persons` and `agenda` tables as arrays."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.clock import DAY_MINUTES, Clock, format_time
from ddcm_jax.day.persons import Agenda, Persons
from ddcm_jax.day.rules import HOME, stay_steps_of
from ddcm_jax.day.types import EVERYONE
from ddcm_jax.io.table import Table

MAX_AGENDA_ITEMS = 48
CAR_MODES = ("drive", "driver", "drive_alone", "car_driver", "auto", "sov")


def read_persons(
    table: Table,
    identifiers: Sequence[str],
    zones: Sequence[str],
    vehicles: Sequence[str],
    unowned_modes: Sequence[str],
    agenda: Agenda,
) -> tuple[Persons, tuple[str, ...]]:
    """Read the persons and their segments' names. `unowned_modes` need no vehicle."""
    ownership = [f"has_{name_key(vehicle)}" for vehicle in vehicles]
    for mode in map(name_key, unowned_modes):
        column = f"has_{'car' if mode in CAR_MODES else mode}"
        if column in table and column not in ownership:
            table.fail(
                f"it would be ignored, and anyone could go by {mode}. In modes, give {mode} the "
                f"vehicle {column[4:]!r}. If it needs none, rename this column",
                column=column,
            )
    table.require(ownership)
    segment, segments = table.categories("segment", blank=EVERYONE)
    keys = (identifier_key(name).encode() for name in identifiers)
    digests = b"".join(blake2b(key, digest_size=8).digest() for key in keys)
    not_numeric = ["person", "home_zone", "segment", "weight", *ownership]
    persons = Persons(
        identifier_hash=np.frombuffer(digests, ">u4").astype(np.uint32).reshape(-1, 2),
        segment=segment,
        home=table.lookup("home_zone", zones, "zone", identifier_key),
        owns=np.stack([np.ones(len(table), bool), *map(table.flags, ownership)], axis=1),
        weight=table.numbers("weight") if "weight" in table else np.ones(len(table)),
        columns=table.numeric_columns(skip=not_numeric),
        agenda=agenda,
    )
    return persons, segments


def read_agenda(
    table: Table,
    clock: Clock,
    identifiers: Sequence[str],
    zones: Sequence[str],
    purposes: Sequence[str],
) -> tuple[Agenda, tuple[str, ...]]:
    """Everyone's agenda, and the names of all activities: the purposes, then the agenda's own."""
    person = table.lookup("person", identifiers, "person", identifier_key)
    activity, activities = table.categories("activity", known=purposes)
    table.forbid(activity == HOME, "activity", "home cannot be on an agenda")
    start, end = (format_time(clock.day_start + minutes) for minutes in (0, DAY_MINUTES))
    earliest, latest = table.times("earliest_start"), table.times("latest_start")
    preferred = table.times("preferred_start", np.nan)
    times = {"earliest_start": earliest, "latest_start": latest, "preferred_start": preferred}
    for column, time in times.items():
        past = clock.since_start(time) > DAY_MINUTES
        table.forbid(past, column, f"{{}} is past the day's end at {end}")
    cause = f"{{}} is before earliest_start, in a day that begins at {start}"
    table.forbid(clock.since_start(earliest) > clock.deadline(latest), "latest_start", cause)
    table.forbid(
        (earliest == 0) & (latest >= DAY_MINUTES) & (clock.day_start > 0),
        "latest_start",
        f"00:00 to {{}} is ambiguous; for any time write {start} to "
        f"{end}, and for after midnight start at 24:00",
    )

    length = np.bincount(person, minlength=len(identifiers)).astype(np.int32)
    order = np.argsort(person, kind="stable")
    item = np.empty_like(person)
    item[order] = np.arange(len(person)) - (np.cumsum(length) - length)[person[order]]
    too_long = f"'{{}}' has more than {MAX_AGENDA_ITEMS} agenda items, which is the limit"
    table.forbid(item >= MAX_AGENDA_ITEMS, "person", too_long)

    def by_person(values: np.ndarray, padding: float, dtype: type = np.int32) -> np.ndarray:
        padded: np.ndarray = np.full((len(length), int(length.max(initial=1))), padding, dtype)
        padded[person, item] = values
        return padded

    def flags(values: np.ndarray) -> np.ndarray | None:
        return by_person(values, False, bool) if values.any() else None

    zone = table.lookup("zone", [*zones, ""], "zone", identifier_key, blank="")
    first_start, last_start = clock.window_steps(
        clock.since_start(earliest), clock.deadline(latest)
    )
    agenda = Agenda(
        length=length,
        activity=by_person(activity, HOME),
        zone=by_person(zone % len(zones), 0),
        first_start=by_person(first_start, 0),
        last_start=by_person(last_start, 0),
        min_steps=by_person(stay_steps_of(clock, table.numbers("minutes")), 1),
        preferred_start=by_person(clock.since_start(preferred), np.nan, np.float64),
        optional=flags(table.flags("optional", False)),
        any_zone=flags(zone == len(zones)),
    )
    return agenda, activities


def read_site_sizes(agenda: Table, zones: Table) -> dict[str, np.ndarray]:
    """The sizes of the activities of agenda items without a zone."""
    blank, sizes = agenda.rows(agenda.lookup("zone", [""], "", blank="", strict=False) == 0), {}
    activity, names = blank.categories("activity")
    for number, name in enumerate(names):
        if (column := f"size_{name_key(name)}") not in zones or not zones.numbers(column).any():
            cause = (
                f"it is empty. To let the zone be chosen, {zones.source} needs sizes in {column!r}"
            )
            blank.fail(cause, int((activity == number).argmax()), "zone")
        sizes[column] = zones.numbers(column)
    return sizes
