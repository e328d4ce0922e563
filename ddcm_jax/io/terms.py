"""Users' own utility terms: the `terms` and `zone_times` tables."""

from collections.abc import Mapping, Sequence

import numpy as np

from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.types import Region, Term, ZoneTimes
from ddcm_jax.day.utility import SCHEDULE_VARIABLES
from ddcm_jax.io.person_columns import person_factor
from ddcm_jax.io.table import Table

PARTS = ("trip", "start", "rate", "class")


def read_zone_times(table: Table, zones: Sequence[str], activities: Sequence[str]) -> ZoneTimes:
    """Read `zone_times`. A row holds until its zone's next, and no row means 0."""
    if len(table) == 0:
        return ZoneTimes(np.zeros(0), {})
    zone = table.lookup("zone", zones, "zone", identifier_key)
    activity = table.lookup("activity", activities, "activity")
    begins, period = np.unique(table.times("period") % DAY_MINUTES, return_inverse=True)
    row = np.full((len(activities), len(begins), len(zones)), -1)
    cell = np.ravel_multi_index((activity, period, zone), row.shape)
    table.forbid_repeats(cell, "zone, activity and period")
    row.ravel()[cell] = np.arange(len(table))
    for now in 2 * list(range(len(begins))):
        row[:, now] = np.where(row[:, now] < 0, row[:, now - 1], row[:, now])
    variables = table.numeric_columns(skip=["zone", "activity", "period"])
    return ZoneTimes(begins, {name: np.append(own, 0)[row] for name, own in variables.items()})


def with_terms(tables: Mapping[str, Table], region: Region) -> Region:
    """Add the `terms` table to a region, and the persons' factors that it names."""
    table, factors = tables["terms"], {}
    terms: list[Term] = []
    parts = [PARTS[part] for part in table.lookup("part", PARTS, "part")]
    purposes = table.lookup("purpose", [*region.activities, ""], "purpose", blank="")
    table.forbid(
        (purposes < len(region.activities)) & ~np.isin(parts, "trip"),
        "purpose",
        "only a trip term can have a purpose",
    )
    columns = [table.cells(column) for column in ("parameter", "applies_to", "variable")]
    rows = zip(parts, *columns, table.cells("person", ""), purposes, strict=True)
    for row, (part, parameter, owner, variable, person, purpose) in enumerate(rows):
        kind, owners = ("mode", region.modes) if part == "trip" else ("activity", region.activities)
        spelling = {name_key(name): name for name in owners}
        if part == "class":
            spelling = {name_key(owner): name_key(owner)}
            if name_key(variable) != "1" and not person:  # a person's column can only be meant
                variable, person = "1", variable
        if name_key(owner) not in spelling:
            table.fail(f"unknown {kind} {owner!r}.{suggestion(owner, owners)}", row, "applies_to")
        if person:
            try:
                person, values = person_factor(tables["persons"], person)
            except InputError as error:
                raise InputError(
                    f"{error}, but {table.source}, {table.place(row)} needs it"
                ) from None
            except ValueError as error:
                table.fail(str(error), row, "person")
            factors[person] = values
        names = (name_key(parameter), part, spelling[name_key(owner)], name_key(variable))
        term = Term(*names, person, [*region.activities, ""][purpose])
        if term in terms:
            table.fail(f"duplicate of {table.place(terms.index(term))}", row)
        if cause := _variable_fault(tables, region, term):
            table.fail(cause, row, "variable")
        terms.append(term)
    return region.replace(terms=tuple(terms), persons=region.persons.replace(factors=factors))


def _variable_fault(tables: Mapping[str, Table], region: Region, term: Term) -> str | None:
    variable = term.variable
    if variable == "1":
        return None
    if term.part == "class":
        return "a class term's variable is 1, and its `person` says what it is multiplied by"
    if variable in SCHEDULE_VARIABLES:
        agenda = region.persons.agenda
        timed = set(agenda.activity[~np.isnan(agenda.preferred_start)]) - {HOME}
        if term.part != "start" or region.activities.index(term.applies_to) not in timed:
            return f"{variable!r} needs the start of an agenda item that has a preferred_start"
        return None
    sources = {"zones": region.zone_columns}
    sources |= {"skims": region.skims} if term.part == "trip" else {"zone_times": region.zone_times}
    holders = [name for name in sources if variable in tables[name]]
    if len(holders) > 1:
        return f"{variable!r} is a column of both {' and '.join(holders)}; rename one"
    if holders and variable in sources[holders[0]]:
        return None
    if holders:
        tables[holders[0]].numbers(variable, signed=True)  # names the cell that is no number
    if variable in tables["persons"]:
        return f"{variable!r} is a column of persons, so put it under `person`, with the variable 1"
    hint = suggestion(variable, [name for columns in sources.values() for name in columns])
    return f"{variable!r} is no numeric column of {' or '.join(sources)}.{hint}"
