"""Columns of `persons` as factors of terms, and as groups to report by."""

import operator
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ddcm_jax.core.cells import parse_number
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.types import Region
from ddcm_jax.io.table import Table

CONDITION = re.compile(r"(?P<column>.*?)(?P<sign>[<>=!]=|<>|[<>=≤≥≠])(?P<number>.*)", re.DOTALL)
SIGNS = {"<": "lt", "<=": "le", "≤": "le", ">": "gt", ">=": "ge", "≥": "ge", "=": "eq", "==": "eq"}
SIGNS |= dict.fromkeys(["!=", "<>", "≠"], "ne")
MAX_LEVELS, MAX_GROUPS = 12, 200


def _column(persons: Table, name: str) -> str:
    if (key := name_key(name)) not in persons:
        hint = suggestion(key, persons.frame.columns)
        raise ValueError(f"{name.strip()!r} is no column of {persons.source}.{hint}")
    return key


def _numbers(persons: Table, column: str, default: float | None) -> Float[np.ndarray, "persons"]:
    if set(map(str.lower, persons.text(column, "")[1])) <= {"true", "false", "yes", "no", "y", "n"}:
        return persons.flags(column) * 1.0
    values = persons.numbers(column, default, signed=True)
    if not column.endswith(("_id", "zone", "person")):
        persons.forbid_codes(column, values, 997)
    return values


def person_factor(persons: Table, text: str) -> tuple[str, Float[np.ndarray, "persons"]]:
    """The usual spelling and the values of a column or a condition, or else a `ValueError`."""
    if name_key(text) in persons or not (parts := CONDITION.fullmatch(text)):
        return (column := _column(persons, text)), _numbers(persons, column, None).astype(float)
    column, sign = _column(persons, parts["column"]), SIGNS[parts["sign"]]
    try:
        limit = parse_number(parts["number"].strip())
    except ValueError:
        raise ValueError(
            f"{text!r} is no condition such as age >= 65: one column, a comparison and a number"
        ) from None
    values = _numbers(persons, column, np.nan)
    holds = getattr(operator, sign)(values, values.dtype.type(limit)) & ~np.isnan(values)
    return f"{column} {next(s for s in SIGNS if SIGNS[s] == sign)} {limit:.15g}", holds * 1.0


def own_rows(region: Region) -> Int[np.ndarray, "persons"]:
    """Where the region's persons stand in its `persons` table, which may hold more."""
    everyone = region.on_host.tables["persons"].identifiers("person")
    return pd.Index(everyone).get_indexer(region.person_ids)


def households(region: Region) -> np.ndarray:
    """Each person's `household_id`. A person without one is a household of their own."""
    cells = np.array(region.on_host.tables["persons"].cells("household_id", ""), object)
    given = zip(cells[own_rows(region)], region.person_ids, strict=True)
    return np.array([identifier_key(own) or f"person {person}" for own, person in given], object)


def _levels(persons: Table, text: str) -> pd.Categorical:
    if name_key(text) not in persons:
        return pd.Categorical.from_codes(person_factor(persons, text)[1].astype(int), ["no", "yes"])
    try:
        values = persons.numbers(name_key(text), np.nan, signed=True)
    except InputError:
        values = None
    if values is None or name_key(text).endswith("zone"):
        return pd.Categorical([*map(identifier_key, persons.cells(name_key(text), "(blank)"))])
    if len(known := np.unique(values[~np.isnan(values)])) > MAX_LEVELS:
        known = np.unique(np.nanquantile(values, [0, 0.25, 0.5, 0.75], method="lower"))
    level = np.where(np.isnan(values), len(known), np.searchsorted(known, values, "right") - 1)
    ends = [(low, values[level == nth].max()) for nth, low in enumerate(known)]
    names = [f"{low:.10g}" + f" to {high:.10g}" * bool(high > low) for low, high in ends]
    return pd.Categorical.from_codes(level, [*names, "(blank)"])


def with_purpose(by: Sequence[str]) -> tuple[bool, list[str]]:
    """Whether "purpose" is among some groupings, and the others."""
    names = [by] if isinstance(by, str) else [*map(str, by)]
    return "purpose" in map(name_key, names), [own for own in names if name_key(own) != "purpose"]


def person_groups(region: Region, by: Sequence[str], setting: str) -> dict[str, pd.Categorical]:
    """Each person's group under some columns or conditions. Many numbers are cut into quarters."""
    if isinstance(by, str):
        by = [by]
    persons, groups = region.on_host.tables["persons"], {}
    for text in map(str, by):
        if name_key(text) == "segment":
            groups["segment"] = pd.Categorical.from_codes(region.persons.segment, region.segments)
            continue
        try:
            levels = _levels(persons, text)[own_rows(region)].remove_unused_categories()
        except ValueError as error:
            raise InputError(f"{setting}: {error}") from None
        if len(levels.categories) > max(MAX_GROUPS, len(region.zones)):
            raise InputError(
                f"{setting}: {text!r} has {len(levels.categories):,} values, and the limit is "
                f"{max(MAX_GROUPS, len(region.zones)):,}"
            )
        groups[name_key(text) if name_key(text) in persons else text] = levels
    return groups
