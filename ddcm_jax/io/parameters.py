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
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.day.types import EVERYONE, Parameters, Region, Utilities
from ddcm_jax.day.utility import KNOT, knots_by_curve
from ddcm_jax.day.utility_checks import check_shared_parts
from ddcm_jax.io.strays import forbid_strays
from ddcm_jax.io.table import Table


class _Row(NamedTuple):
    name: str
    segment: str
    value: float
    place: str


class _Recorder(Parameters):
    """Parameters that note which names a utility function asks for."""

    note: Callable[[Iterable[str]], None] = field(pytree_node=False)

    def stack(self, names: Sequence[str]) -> Float[Array, "segments names"]:
        self.note(map(name_key, names))
        return super().stack(names)


def replace_parameters(region: Region, table: Table) -> Region:
    """Return the region with this parameter table in place of its own."""
    tables = region.on_host.tables | {"parameters": table}
    region = region.replace(
        parameters=Parameters((), np.zeros(0), np.zeros((0, len(region.segments)))),
        host=replace(region.on_host, parameter_rows=(), tables=tables),
    )
    names = [name_key(name) for name in table.cells("parameter")]
    table.forbid_other_name("segment", "segment", "with blank cells")
    segments = table.cells("segment", blank=EVERYONE)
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
    base, by_segment = np.pad(old.base, (0, added)), np.pad(old.by_segment, ((0, added), (0, 0)))
    segments = [name_key(segment) for segment in region.segments]
    shared = {*old.names, *(row.name for row in rows if name_key(row.segment) == EVERYONE)}
    listed = dict.fromkeys(region.on_host.parameter_rows)
    spelling = dict(zip(segments, region.segments, strict=True)) | {EVERYONE: EVERYONE}
    for name, segment, value, place in rows:
        if name_key(segment) == EVERYONE:
            base[names.index(name)] = value
        elif name_key(segment) not in segments:
            hint = suggestion(segment, dict.fromkeys([EVERYONE, *region.segments]))
            raise InputError(f"{place}: no person is in the segment {segment!r}.{hint}")
        elif KNOT.fullmatch(name) and name not in shared:
            cause = f"a segment cannot add the knot {name!r}; add it for everyone"
            raise InputError(f"{place}: {cause}")
        else:
            by_segment[names.index(name), segments.index(name_key(segment))] = value
        listed[name, spelling[name_key(segment)]] = None
    host = replace(region.on_host, parameter_rows=tuple(listed))
    region = region.replace(parameters=Parameters(names, base, by_segment), host=host)
    if added or not names:
        _check_names(region, {row.name: row.place for row in rows if row.name not in old.names})
        check_shared_parts(region)
    forbid_strays(region)
    return region


def _check_names(region: Region, places: dict[str, str]) -> None:
    asked = _names_read(region)
    for name, place in places.items():
        if name not in asked:
            activities = map(name_key, region.activities)
            knots = [f"{a}.{part}.h1200" for a in activities for part in ("start", "rate")]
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
