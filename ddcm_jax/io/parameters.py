"""Read and edit a parameter table, and check it against what the utility function reads."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from flax.struct import field
from jaxtyping import Array, Float

from ddcm_jax.core.cells import parse_number
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import name_key
from ddcm_jax.core.settings import checked, parsed
from ddcm_jax.day.chunk_utility import behaviour_names
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.day.types import CLASS_PREFIX, EVERYONE, Parameters, Region, Utilities
from ddcm_jax.day.utility import KNOT, LENGTH_KNOT, knots_by_curve
from ddcm_jax.day.utility_checks import check_shared_parts
from ddcm_jax.io.strays import forbid_strays
from ddcm_jax.io.table import Table

OTHER_CLASS = "other"


class _Row(NamedTuple):
    name: str
    owner: str  # everyone, a segment, or a latent class with its prefix
    value: float
    place: str


class _Recorder(Parameters):
    """Parameters that note which names a utility function asks for."""

    note: Callable[[Iterable[str]], None] = field(pytree_node=False)

    def stack(self, names: Sequence[str]) -> Float[Array, "segments names"]:
        self.note(map(name_key, names))
        return super().stack(names)


def row_owners(table: Table) -> list[str]:
    """For whom each row of a parameter table holds."""
    segments, classes = table.cells("segment", blank=EVERYONE), table.cells("class", "")
    rows = [*zip(segments, map(name_key, classes), strict=True)]
    has_both = np.array([name_key(segment) != EVERYONE and own != "" for segment, own in rows])
    table.forbid(has_both, "class", "a row is for a segment or for a class, and not for both")
    return [CLASS_PREFIX + own if own else segment for segment, own in rows]


def _latent_classes(region: Region, table: Table) -> tuple[str, ...]:
    named = {name_key(name) for name in table.cells("class", "")} - {""}
    members = {term.applies_to for term in region.terms if term.part == "class"}
    if len(unlisted := sorted(members - named)) > 1:
        table.fail(
            f"the classes {' and '.join(map(repr, unlisted))} have no rows, and so are alike"
        )
    if len(classes := sorted(named | members)) == 1:
        return (*classes, OTHER_CLASS + "s" * (OTHER_CLASS in classes))
    return tuple(classes)


def replace_parameters(region: Region, table: Table) -> Region:
    """Return the region with this parameter table in place of its own."""
    tables = region.on_host.tables | {"parameters": table}
    region = region.replace(
        latent_classes=_latent_classes(region, table),
        host=replace(region.on_host, parameter_rows=(), tables=tables),
    )
    empty = Parameters((), np.zeros(0), np.zeros((0, len(region.segments))))
    region = region.replace(parameters=empty.with_table(np.zeros((0, len(region.owners)))))
    names = [name_key(name) for name in table.cells("parameter")]
    table.forbid_other_name("segment", "segment", "with blank cells")
    segments = row_owners(table)
    pairs = [f"{name} {name_key(segment)}" for name, segment in zip(names, segments, strict=True)]
    table.forbid_repeats(np.array(pairs), "parameter and segment")
    places = [f"{table.source}, {table.place(row)}" for row in range(len(table))]
    rows = map(_Row, names, segments, table.numbers("value", signed=True), places, strict=True)
    return _with_rows(region, list(rows))


def set_parameters(region: Region, values: Mapping[str, float], segment: str = EVERYONE) -> Region:
    """Replace or add some rows of a region's parameter table.

    Args:
        region: The region to start from, which is left as it is.
        values: The new values by parameter name, such as `{"car.constant": -3.0}`.
        segment: The rows' segment. "all" holds for everyone, and any other is added to that.
            "class:NAME" stands for a latent class.

    Returns:
        The region with the new parameters.
    """
    rows = []
    for name, value in values.items():
        place = f"set.{segment}.{name}"
        if isinstance(value, jax.core.Tracer):
            raise InputError(
                f"{place}: to differentiate, pass parameters to logsum_fn or day_model"
            )
        number = checked(place, value, float, parsed(parse_number))
        rows.append(_Row(name_key(name), str(segment), number, place))
    return _with_rows(region, rows)


def _with_rows(region: Region, rows: list[_Row]) -> Region:
    old = region.parameters
    names = tuple(dict.fromkeys([*old.names, *(row.name for row in rows)]))
    added = len(names) - len(old.names)
    table, owners = np.pad(old.table, ((0, added), (0, 0))), region.owners
    # A segment that is called "all" is everyone.
    column = {name_key(owner): nth for nth, owner in enumerate(owners)} | {EVERYONE: 0}
    shared = {*old.names, *(row.name for row in rows if name_key(row.owner) == EVERYONE)}
    listed = dict.fromkeys(region.on_host.parameter_rows)
    for name, owner, value, place in rows:
        kind = "class" if owner.startswith(CLASS_PREFIX) else "segment"
        if name_key(owner) not in column:
            hint = suggestion(owner, dict.fromkeys(owners))
            raise InputError(f"{place}: no person is in the {kind} {owner!r}.{hint}")
        if name not in shared and (KNOT.fullmatch(name) or LENGTH_KNOT.fullmatch(name)):
            raise InputError(f"{place}: a {kind} cannot add the knot {name!r}; add it for everyone")
        if name not in shared and name in (f"{name_key(own.name)}.scale" for own in region.nests):
            raise InputError(f"{place}: this row is added to everyone's {name!r}; give that too")
        table[names.index(name), column[name_key(owner)]] = value
        listed[name, owners[column[name_key(owner)]]] = None
    host = replace(region.on_host, parameter_rows=tuple(listed))
    region = region.replace(parameters=old.replace(names=names).with_table(table), host=host)
    if added or not names:
        _check_names(region, {row.name: row.place for row in rows if row.name not in old.names})
        check_shared_parts(region)
    forbid_strays(region)
    return region


def _check_names(region: Region, places: dict[str, str]) -> None:
    asked = _names_read(region) | behaviour_names(region)
    activities = [*map(name_key, region.activities)]
    for name, place in places.items():
        if (length := LENGTH_KNOT.fullmatch(name)) and length["activity"] in activities:
            if int(length["minutes"]) > DAY_MINUTES:
                raise InputError(f"{place}: the knot {name!r} is longer than the day")
        elif name not in asked:
            curves = ("start.h1200", "rate.h1200", "length.m60")
            knots = [f"{activity}.{curve}" for activity in activities for curve in curves]
            hint = suggestion(name, sorted(asked.union(knots)))
            raise InputError(f"{place}: this region has no use for the parameter {name!r}.{hint}")
    for knots_in_order in knots_by_curve(region.parameters.names, region.clock).values():
        seen: dict[float, str] = {}
        for time, name in knots_in_order:
            place = places.get(name) or places.get(seen.get(time, ""), "")
            if place and time > DAY_MINUTES:
                raise InputError(f"{place}: the knot {name!r} lies past the day's end")
            if place and time in seen:
                both = f"{seen[time]!r} and {name!r}"
                raise InputError(f"{place}: the knots {both} are the same time")
            seen[time] = name


def _names_read(region: Region) -> set[str]:
    """Trace the utility function, which also checks the shapes of what it returns."""
    asked: set[str] = set()

    def trace(region: Region) -> Utilities:
        table = region.parameters
        recorder = _Recorder(table.names, table.base, table.by_segment, asked.update)
        return region.utility_fn(recorder, region.replace(parameters=recorder))

    utilities = jax.eval_shape(trace, region.replace(host=None))
    segments, (purposes, zones) = len(region.segments), region.rules.present.shape
    steps = region.clock.steps
    items = region.persons.agenda.zone.shape
    by_activity, by_item = (segments, purposes, steps, zones), (*items, steps)
    expected = {
        "trip": (segments, *region.rules.travel_steps.shape),
        "start": by_activity,
        "rate": by_activity,
        "duration": (segments, purposes),
        "item_start": by_item,
        "item_rate": by_item,
        "item_duration": items,
    }
    if not isinstance(utilities, Utilities):
        raise InputError("utility_fn: it must return a `Utilities`")
    for part, shape in expected.items():
        if (found := getattr(utilities, part).shape) != shape:
            raise InputError(f"utility_fn: `{part}` has the shape {found}, and must have {shape}")
    return asked
