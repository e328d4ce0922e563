"""Columns that may be `cost`, `wait` or `weight` under another name, and must not be ignored."""

import re
from collections.abc import Iterator, Mapping

import pandas as pd

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import name_key
from ddcm_jax.day.types import Region, Stray
from ddcm_jax.day.utility_checks import columns_read
from ddcm_jax.io.skims import SKIM_KEYS
from ddcm_jax.io.table import Table, other_name_advice

# Patterns for a column's name, by what it holds.
SKIM_WORDS = {
    "cost": r"cost|fare|price|toll|charge|money|[$€£]",
    "wait": r"wait|headway",
    "neither": r"dist|(^|[\W_])(km|id)($|[\W_])|kilomet|miles|length|speed|transfers|^unnamed",
}
WEIGHT_WORDS = r"weight|wgt|wght|(^|[\W_])wt|expansion|exp_?fac"


def stray_columns(tables: Mapping[str, Table]) -> list[Stray]:
    """List the columns that might stand for an absent `cost`, `wait` or `weight`."""

    def stray(table: Table, absent: str, name: str, otherwise: str) -> Stray:
        cause = other_name_advice(absent, otherwise)
        return Stray(absent, name, f"{table.source}, column {name!r}: {cause}")

    skims, persons = tables["skims"], tables["persons"]
    found = [
        stray(skims, absent, name, "of zeros")
        for absent in ("cost", "wait")
        if absent not in skims
        for name in _skim_candidates(skims, absent)
    ]
    names = [] if "weight" in persons else persons.frame.columns
    weights = [name for name in names if re.search(WEIGHT_WORDS, name)]
    return found + [stray(persons, "weight", name, "of ones") for name in weights]


def _skim_candidates(skims: Table, absent: str) -> Iterator[str]:
    """Yield the columns named like `absent`, and the numeric ones whose names say nothing."""
    for name in skims.frame.columns.difference([*SKIM_KEYS, "minutes"]):
        kinds = [kind for kind, words in SKIM_WORDS.items() if re.search(words, name)]
        filled = skims.frame[name].dropna()[:1_000].astype(str).str.replace(",", ".")
        if absent in kinds or (not kinds and pd.to_numeric(filled, errors="coerce").notna().any()):
            yield name


def forbid_strays(region: Region) -> None:
    """Refuse a stray that the utility does not read, if the absent column would have counted."""
    table = region.parameters
    nonzero = {name for name, row in zip(table.names, table.table, strict=True) if row.any()}
    counts = {"weight": True, "cost": "cost" in nonzero}
    counts["wait"] = any(f"{name_key(mode)}.wait" in nonzero for mode in region.modes)
    for stray in region.on_host.strays:
        needed = counts[stray.absent] and stray.absent not in region.skims
        in_terms = any(stray.name in (t.variable, t.person.split(" ")[0]) for t in region.terms)
        if needed and not in_terms and stray.name not in columns_read(region):
            raise InputError(stray.message)
