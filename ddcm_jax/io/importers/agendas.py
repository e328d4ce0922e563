"""Give workers and students a zone, by size and travel time, and an agenda from a template."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ddcm_jax.day.clock import DAY_MINUTES, Clock, format_time
from ddcm_jax.io.importers.inputs import LandUse, ModelPeople
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.skims import ImportedSkims
from ddcm_jax.io.region import COLUMNS
from ddcm_jax.io.synthetic import draw_zones

AGENDA_COLUMNS = list(COLUMNS["agenda"][0])


def _uniforms(identifiers: np.ndarray, seed: int) -> Float[np.ndarray, "persons"]:
    """Draw a number in [0, 1) from each identifier and the seed, whatever the rows' order."""
    return (pd.util.hash_array(identifiers, hash_key=f"{seed:016x}") >> 11) / 2**53


def _drawn_zones(
    role: Setting,
    land_use: LandUse,
    skims: ImportedSkims,
    home: Int[np.ndarray, "drawn"],
    uniform: Float[np.ndarray, "drawn"],
) -> Int[np.ndarray, "drawn"]:
    """Draw zones by size and travel time. −1 means that no zone with a size has a round trip."""
    start = role["agenda"].each()[0]["earliest_start"].time()
    minutes = skims.fastest[((start - skims.begins) % DAY_MINUTES).argmin()].astype(float)
    weights = land_use.size(role["size"]) * np.exp(-minutes / role["impedance_minutes"].positive())
    weights *= np.isfinite(skims.fastest).any(axis=0).T
    stranded = ~weights.any(axis=1)
    return np.where(stranded[home], -1, draw_zones(weights + stranded[:, None], home, uniform))


def template_agendas(
    mapping: Setting,
    people: ModelPeople,
    land_use: LandUse,
    skims: ImportedSkims,
    without: Bool[np.ndarray, "persons"],
    clock: Clock,
    seed: int,
) -> tuple[list[pd.DataFrame], list[str]]:
    """Parts of the `agenda` table for the persons `without` one, and a line on each role."""
    identifiers, parts, lines = np.array(people.ids, object), [], []
    for name, role in mapping["roles"].items():
        role.only("when", "unless", "column", "size", "impedance_minutes", "agenda")
        if not role["agenda"].each():
            role["agenda"].fail("it is missing; to drop the role, set it to null")
        if not without.any():
            continue
        own = fitting = without & people.fits(role["when"])
        for column, codes in role["unless"].items():
            if codes.own or people.has(Setting(codes.source, codes.path, column)):
                own = own & ~people.fits(Setting(codes.source, codes.path, {column: codes.value}))
        rows = np.flatnonzero(own)
        without, zone = without & ~own, people.given_zones(role["column"], land_use)[rows]
        if (drawn := zone < 0).any():
            uniform = _uniforms(identifiers[rows[drawn]], seed)
            zone[drawn] = _drawn_zones(role, land_use, skims, people.home[rows[drawn]], uniform)
        placed = zone >= 0
        for item in role["agenda"].each():
            item.only(*(set(AGENDA_COLUMNS) - {"person", "zone"}))
            earliest, latest = item["earliest_start"].time(), item["latest_start"].time()
            window = {"earliest_start": format_time(earliest), "latest_start": format_time(latest)}
            if clock.since_start(earliest) > clock.deadline(latest):
                item["latest_start"].fail("it is before earliest_start")
            who = {"person": identifiers[rows[placed]]}
            who["zone"] = np.take(land_use.zones, zone[placed])
            what = {"activity": item["activity"].text(), "minutes": item["minutes"].positive()}
            parts.append(pd.DataFrame(who).assign(**window, **what)[AGENDA_COLUMNS])
        line = f"{name}: {placed.sum():,} persons, {(drawn & placed).sum():,} with a drawn zone"
        if unplaced := (~placed).sum():
            line += f"; {unplaced:,} more have no agenda, as they can reach no zone with a size"
        if excepted := (fitting & ~own).sum():
            line += f"; {excepted:,} more are excepted by {', '.join(role['unless'].value)}"
        lines.append(line)
    return parts, lines
