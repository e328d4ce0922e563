"""A region from an ordinary household survey, as it was published."""

from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from ddcm_jax.core.names import name_key
from ddcm_jax.day.clock import DAY_MINUTES, format_time
from ddcm_jax.io.importers.assumed import kilometres, rough_size, rough_skims
from ddcm_jax.io.importers.clock_times import within_day
from ddcm_jax.io.importers.diaries import (
    OTHER,
    OUTSIDE,
    activities_table,
    day_clock,
    finished,
    modes_table,
    renamed,
)
from ddcm_jax.io.importers.imported import Imported
from ddcm_jax.io.importers.inputs import ZoneRows
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.people import People
from ddcm_jax.io.importers.reading import Source, code_key, column_in, joined
from ddcm_jax.io.importers.shapes import read_zone_file
from ddcm_jax.io.importers.skims import import_skims
from ddcm_jax.io.importers.specification import starting_parameters
from ddcm_jax.io.persons import MAX_AGENDA_ITEMS
from ddcm_jax.io.table import Table

SECTIONS = {
    "files": ("households", "persons", "trips", "skims"),
    "keys": ("household", "person", "day"),
    "persons": ("home", "weight", "age", "surveyed", "travelled", "trips", "days", "columns"),
    "trips": (
        "number",
        "depart",
        "arrive",
        "clock",
        "depart_pm",
        "arrive_pm",
        "origin",
        "destination",
        "from_activity",
        "activity",
        "mode",
    ),
}
OTHER_SECTIONS = (
    "zones",
    "missing",
    "day_start",
    "vehicles",
    "activities",
    "modes",
    "periods",
    "kilometres",
    "lookup",
    "no_path",
)
HOME, EVERYONE = "home", "everyone"
MIN_STAY_MINUTES, MIN_ITEM_MINUTES, MAX_DAYS = 5, 10, 31


class SurveyZones(ZoneRows):
    """The zones, and the survey's codes for the places in them."""

    def __init__(self, source: Source) -> None:
        table, zone_of_row, self.places = read_zone_file(
            source, settings := source.mapping["zones"]
        )
        super().__init__(source, table, zone_of_row, list(self.places.zones))
        column = column_in(table, settings["place"] or settings["zone"])
        zone = pd.Series(zone_of_row, joined(table, [column], code_key))
        self.zone_of_place = zone[(zone.index != "") & ~zone.index.duplicated()]
        is_split = (zone.index != "") & (self.zone_of_place.reindex(zone.index) != zone).to_numpy()
        source.problems.note(
            table, is_split, column, "is in an earlier row's zone too, so it stays there"
        )

    def of(
        self, table: Table, column: str
    ) -> tuple[Int[np.ndarray, "rows"], Bool[np.ndarray, "rows"]]:
        """Each row's zone or −1, and whether the row gave no answer."""
        zone = self.zone_of_place.reindex(
            joined(table, [column], code_key), fill_value=-1
        ).to_numpy()
        missing = self.source.is_missing(table, column) & (zone < 0)
        fix = f"It must be a place or zone of {self.table.source}"
        self.source.problems.note(
            table, (zone < 0) & ~missing, column, "is no known place, so it counts as outside", fix
        )
        return zone, missing


def _key_columns(table: Table, *settings: Setting) -> list[str]:
    return list(
        dict.fromkeys(
            column_in(table, own) for setting in settings for own in setting.each() or [setting]
        )
    )


def _read_people(
    source: Source, zones: SurveyZones
) -> tuple[People, Table, Int[np.ndarray, "trips"]]:
    """The persons who live in a known zone, and their trips with each one's person.

    In a survey of several days, each day becomes a person, since each has its own agenda.
    """
    mapping, keys = source.mapping, source.mapping["keys"]
    named = [*(own for _, own in keys.items()), mapping["persons"]["home"]]
    named += [own for name, own in mapping["trips"].items() if not name.endswith(("_pm", "clock"))]
    text = [name for own in named for name in own.texts()]
    persons, trips = (source.table(mapping["files"][name], text) for name in ("persons", "trips"))
    households = source.optional(mapping["files"]["households"], text)
    whom = [keys["household"]] * bool(keys["household"] or households is not None) + [
        keys["person"]
    ]
    has_days = bool(keys["day"].among(persons.frame.columns))
    ours, own = (
        _key_columns(persons, *some) for some in (whom[:1], whom + [keys["day"]] * has_days)
    )
    theirs = [] if households is None else _key_columns(households, keys["household"])
    people = People(source, persons, households, (theirs, ours, own), code_key)
    person = source.rows_of(
        trips, _key_columns(trips, *whom, *[keys["day"]] * has_days), people.ids, "person", code_key
    )
    table, column, rows = people.holder(mapping["persons"]["home"])
    is_known = zones.of(table, column)[0][rows] >= 0
    people.note(
        ~is_known,
        mapping["persons"]["home"],
        "is no known home, so its persons are left out",
        f"Change {mapping['persons']['home']}",
    )
    person = np.append(np.where(is_known, np.cumsum(is_known) - 1, -1), -1)[person]
    people.keep(is_known)
    trips, person = trips.rows(person >= 0), person[person >= 0]
    if keys["day"] and not has_days:
        if not (given := mapping["persons"]["days"]):
            given.fail(
                "it is missing. Give the number of days, or its column, so that days at home count"
            )
        days = (
            np.full(len(people.ids), given.positive())
            if given.text().isdecimal()
            else people.numbers(given, 0, MAX_DAYS)
        )
        label = pd.Series(
            pd.factorize(joined(trips, _key_columns(trips, keys["day"]), code_key))[0]
        )
        nth = label.groupby(person).rank("dense").to_numpy(int) - 1
        days = np.nan_to_num(days).clip(1, MAX_DAYS).astype(int)
        np.maximum.at(days, person, nth + 1)
        first = np.cumsum(days) - days
        people.keep(whose := np.arange(len(days)).repeat(days))
        people.ids += "-day" + pd.Index(np.arange(len(whose)) - first[whose] + 1).astype(str)
        people.share, person = 1 / days[whose], first[person] + nth
    return people, trips, person


def _is_complete(people: People, count: Int[np.ndarray, "persons"]) -> Bool[np.ndarray, "persons"]:
    """Who was surveyed, and has the trips that they are said to have made."""
    settings = people.source.mapping["persons"]
    if not settings["surveyed"]:
        settings["surveyed"].fail(
            "it is missing. Say who kept a diary, as in {DIARY: [1, 2]}, or write everyone. "
            "Those of them without trips count as staying at home"
        )
    complete = (
        np.ones(len(count), bool)
        if settings["surveyed"].value == EVERYONE
        else people.fits(settings["surveyed"])
    )
    if not complete.any():
        settings["surveyed"].fail("nobody has these codes")
    reason = "says that there were more trips, so the day is left out"
    count = (
        pd.Series(count).groupby(people.holders[0][1]).transform("sum").to_numpy()
    )  # of all days
    if settings["travelled"]:
        lacking = complete & people.fits(settings["travelled"]) & (count == 0)
        people.note(
            lacking,
            Setting(settings.source, settings["travelled"].path, list(settings["travelled"].value)),
            reason,
        )
        complete &= ~lacking
    if settings["trips"]:
        lacking = complete & (people.numbers(settings["trips"], 0) > count)
        people.note(lacking, settings["trips"], reason)
        complete &= ~lacking
    return complete


def _in_order(
    source: Source, trips: Table, person: Int[np.ndarray, "trips"]
) -> tuple[Table, Int[np.ndarray, "kept"], Bool[np.ndarray, "kept"]]:
    """Sort by person and number, drop repeats, and mark the trips that follow a missing one."""
    number, column = np.zeros(len(trips)), ""
    if setting := source.mapping["trips"]["number"]:
        number = source.plain_numbers(trips, column := column_in(trips, setting))
    own = pd.DataFrame({"person": person, "number": number})
    repeated = (own if column else trips.frame).duplicated().to_numpy() & ~np.isnan(number)
    fix = f"If there are several days, set {source.mapping['keys']['day']}"
    source.problems.note(
        trips,
        repeated,
        column or trips.frame.columns[0],
        "repeats an earlier trip, so the record is left out",
        fix,
    )
    own["number"] = own.number.groupby(person).ffill().fillna(-1)
    own = own[~repeated].sort_values(["person", "number"], kind="stable")
    step = own.number.groupby(own.person).diff()
    firsts = own.number[step.isna()]
    if (firsts == firsts.min()).mean() > 0.5:  # trips are counted within each person
        step = step.fillna(firsts - firsts.min() + 1)
    return (
        trips.rows(own.index.to_numpy()),
        own.person.to_numpy(),
        (step > step.median()).to_numpy() & (step.median() == 1),
    )


def _trip_ends(
    zones: SurveyZones, trips: Table, frame: pd.DataFrame, home: Int[np.ndarray, "trips"]
) -> tuple[Int[np.ndarray, "trips"], Int[np.ndarray, "trips"]]:
    """Home is in the home zone, and an end that was not given is where the day was just then."""
    settings, person = zones.source.mapping["trips"], frame.person.to_numpy()
    follows = (np.diff(person, prepend=-1) == 0) & ~frame.after_gap.to_numpy()
    destination, is_blank = zones.of(trips, column_in(trips, settings["destination"]))
    origin, unsaid = (
        zones.of(trips, column_in(trips, settings["origin"]))
        if settings["origin"]
        else (0 * home - 1, home >= 0)
    )
    destination = np.where(is_blank & np.roll(follows, -1), np.roll(origin, -1), destination)
    destination = np.where(frame.activity == HOME, home, destination)
    is_first = np.diff(person, prepend=-1) != 0
    leaves_home = (frame.from_activity == HOME) | (
        is_first & ~frame.after_gap & unsaid & (frame.from_activity == "")
    )
    leaves_home |= follows & np.roll(frame.activity == HOME, 1)
    origin = np.where(unsaid & follows, np.roll(destination, 1), origin)
    zones.source.problems.note(
        trips,
        is_blank & (destination < 0),
        column_in(trips, settings["destination"]),
        "is missing, so it counts as outside",
    )
    return np.where(leaves_home, home, origin), destination


def _code_lists(section: Setting) -> dict[str, Setting]:
    lists, seen = {name: own["codes"] for name, own in section.items()}, dict[str, str]()
    for name, codes in lists.items():
        for code in codes.texts() or codes.fail("it is missing; list the survey's codes for it"):
            if seen.setdefault(code_key(code), name) != name:
                codes.fail(f"{code} is listed for {seen[code_key(code)]} too")
    return {HOME if name_key(name) == HOME else name: codes for name, codes in lists.items()}


def _read_trips(
    people: People,
    zones: SurveyZones,
    trips: Table,
    person: Int[np.ndarray, "trips"],
    home: Int[np.ndarray, "persons"],
) -> pd.DataFrame:
    source, mapping = people.source, people.source.mapping
    trips, person, after_gap = _in_order(source, trips, person)
    frame = pd.DataFrame({"person": person, "after_gap": after_gap, "from_activity": ""})
    for name, section in (
        ("activity", "activities"),
        ("from_activity", "activities"),
        ("mode", "modes"),
    ):
        if mapping["trips"][name] or name != "from_activity":
            frame[name] = renamed(
                source,
                trips,
                column_in(trips, mapping["trips"][name]),
                mapping[section],
                _code_lists(mapping[section]),
            )
    frame["origin"], frame["destination"] = _trip_ends(zones, trips, frame, home[person])
    frame["depart"], frame["arrive"] = within_day(
        source, trips, person, day_clock(mapping).day_start
    )
    listed = [name for name, own in mapping["activities"].items() if own["agenda"].flag(False)]
    frame["on_agenda"] = frame.activity.isin(listed) & (frame.destination >= 0)
    frame["on_agenda"] &= frame.on_agenda.groupby(person).cumsum() <= MAX_AGENDA_ITEMS
    return frame


def _diary_tables(frame: pd.DataFrame, people: People, zones: list[str]) -> dict[str, pd.DataFrame]:
    """An agenda has the order and zones of a diary's visits, and none of its times."""
    activities = people.source.mapping["activities"]
    start = day_clock(people.source.mapping).day_start
    times = np.array([*(format_time(start + at) for at in range(DAY_MINUTES)), ""], object)
    diaries = pd.DataFrame({"person": people.ids[frame.person]}).assign(
        **{end: times[frame[end].fillna(-1).to_numpy(int)] for end in ("depart", "arrive")},
        **{
            end: np.array([*zones, OUTSIDE], object)[frame[end]]
            for end in ("origin", "destination")
        },
        **{name: frame[name] for name in ("mode", "activity", "from_activity")},
        on_agenda=frame.on_agenda.astype(np.int8),
    )
    items = diaries[frame.on_agenda]
    least = {
        name: own["min_minutes"].positive(MIN_ITEM_MINUTES) for name, own in activities.items()
    }
    agenda = items[["person", "activity"]].assign(
        zone=items.destination,
        earliest_start=times[0],
        latest_start=times[-2],
        minutes=items.activity.map(least),
    )
    return {"agenda": agenda.reset_index(drop=True), "diaries": diaries}


def _checked(mapping: Setting) -> tuple[dict[str, Setting], dict[str, Setting]]:
    """Refuse unknown settings, and return the free activities and the modes."""
    mapping.only(*SECTIONS, *OTHER_SECTIONS)
    for section, names in SECTIONS.items():
        mapping[section].only(*names)
    for _, own in mapping["activities"].items():
        own.only("codes", "agenda", "opens", "closes", "min_minutes", "size")
    if HOME not in _code_lists(mapping["activities"]):
        mapping["activities"][HOME].fail("it is missing; give it the survey's codes")
    free = {
        name: own
        for name, own in mapping["activities"].items()
        if name_key(name) not in (HOME, OTHER) and not own["agenda"].flag(False)
    }
    modes = {name: own for name, own in mapping["modes"].items() if name_key(name) != OTHER}
    for own in [] if mapping["files"]["skims"] else modes.values():
        own.only("codes", "vehicle", "km_per_hour", "fixed_minutes", "longest_minutes", "cost")
    if not modes:
        mapping["modes"].fail("it is missing; give each mode the survey's codes")
    return free, modes


def import_household_survey(source: Source) -> Imported:
    mapping, (free, modes) = source.mapping, _checked(source.mapping)
    zones, settings = SurveyZones(source), mapping["persons"]
    people, trips, person = _read_people(source, zones)
    table, column, rows = people.holder(settings["home"])
    home = zones.of(table, column)[0][rows]
    complete = _is_complete(people, np.bincount(person, minlength=len(home)))
    unsurveyed = partial(
        source.problems.note,
        trips,
        ~complete[person],
        _key_columns(trips, mapping["keys"]["person"])[0],
    )
    unsurveyed("has no complete diary, so the trip is left out", f"Check {settings['surveyed']}")
    frame = _read_trips(people, zones, trips.rows(complete[person]), person[complete[person]], home)

    weight = people.share * (
        people.weights(settings["weight"]) if settings["weight"] else np.ones(len(home))
    )
    persons = {
        "person": people.ids,
        "household_id": people.household_ids,
        "home_zone": np.take(zones.zones, home),
    }
    persons |= {"weight": weight, "diary_days": complete.astype(np.int8)} | people.ownership(
        mapping, settings["age"]
    )
    persons |= people.carried(
        settings["columns"], {"age": people.ages(settings["age"])} if settings["age"] else {}
    )
    lines = [
        f"{len(zones.zones):,} zones and {len(home):,} persons. {complete.sum():,} have a diary, "
        f"with {len(frame):,} trips, and {complete.sum() - frame.person.nunique():,} of those "
        "stayed at home.",
        "Agendas have the order and zones of the diaries' visits, at any time of day.",
    ]
    inside = frame[(frame.origin >= 0) & (frame.destination >= 0)]
    if mapping["files"]["skims"]:
        found = import_skims(zones)
        skims, lines = found.table, lines + found.notes
    else:
        km = kilometres(zones.places, mapping["zones"]["crs"])
        seen = inside[["mode"]].assign(
            km=km[inside.origin, inside.destination],
            minutes=inside.arrive - inside.depart,
            within=inside.origin == inside.destination,
        )
        skims, paces = rough_skims(zones.zones, km, modes, seen)
        unit = "" if zones.places.crs else ", taken as metres,"
        lines += [
            f"The skims are assumed, from the zones' coordinates{unit} and the reported times:",
            *paces,
        ]
    visits = inside[inside.activity != HOME]
    guess = partial(
        rough_size, len(zones.zones), visits.destination.to_numpy(), weight[visits.person]
    )
    sizes = {
        f"size_{name_key(name)}": zones.size(own["size"])
        if own["size"]
        else guess((visits.activity == name).to_numpy()).round(2)
        for name, own in free.items()
    }
    if assumed := ", ".join(name for name, own in free.items() if not own["size"]):
        lines.append(
            f"The sizes of {assumed} are assumed, from the survey's own visits, so they "
            "flatter the fit of destinations."
        )
    tables = {
        "zones": pd.DataFrame(
            {"zone": zones.zones, **sizes, **zones.places.columns()}
            | ({"source": f"assumed: the sizes of {assumed}"} if assumed else {})
        ),
        "skims": skims,
        "modes": modes_table(modes),
        "activities": activities_table(free, MIN_STAY_MINUTES),
        "persons": pd.DataFrame(persons),
        **_diary_tables(frame, people, zones.zones),
    }
    arrival = frame.arrive.fillna(frame.depart)
    stays = frame.assign(
        start=arrival + day_clock(mapping).day_start,
        stay=(frame.depart.groupby(frame.person).shift(-1) - arrival).clip(lower=0),
    )
    tables["parameters"] = starting_parameters(tables, stays)
    lines.append("The parameters are only a start for task=estimate.")
    return finished(source, tables, lines, {"surveyed": int(complete.sum())})
