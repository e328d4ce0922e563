"""A first parameter table for an imported region, borrowed from `sf25`."""

import numpy as np
import pandas as pd

from ddcm_jax.core.cells import parse_time
from ddcm_jax.core.names import name_key
from ddcm_jax.day.clock import DAY_MINUTES, GRID_MINUTES
from ddcm_jax.day.dynamics import day_model
from ddcm_jax.io.files import read_table
from ddcm_jax.io.folder import DATA
from ddcm_jax.io.region import load_region

NOON = 720


def _appeal(tables: dict[str, pd.DataFrame]) -> dict[str, float]:
    """For each free activity, the mean over homes of the logsum of going to start it at noon."""
    skims = tables["skims"]
    period = min(skims.period.unique(), key=lambda begin: (NOON - parse_time(begin)) % DAY_MINUTES)
    persons = tables["persons"].astype({"person": str}).sort_values("person")
    few = {"persons": persons[:: len(persons) // 5000 + 1]}
    few["agenda"] = tables["agenda"][tables["agenda"].person.isin(few["persons"].person)]
    # The sample may lack some segment or agenda activity, whose rows would then be refused.
    rows = tables["parameters"].query("segment == '' and not parameter.str.contains('.rate.')")
    few |= {"skims": skims[skims.period == period], "parameters": rows}
    region = load_region(tables | few, step_minutes=GRID_MINUTES)
    utilities, rules = day_model(region.take_persons(np.arange(1))).utilities, region.rules
    owned = region.persons.owns.mean(axis=0)[list(rules.mode_class), None, None]
    trips = (owned * np.exp(utilities.trip[0, 0]) * rules.exists[0]).sum(axis=0)
    starts = np.exp(utilities.start[0, :, 0]) * rules.ever_offered
    by_home = (trips @ starts.T)[region.persons.home].T
    return {
        name: float(np.log(own[own > 0]).mean())
        for name, own in zip(region.activities[1:], by_home[1:], strict=False)
        if own.any()
    }


def starter_parameters(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Give each mode and activity the values of its namesake in `sf25`, or of a stand-in."""
    files = (DATA / "sf25").glob("*.csv")
    lender = {file.stem: read_table(file, ()).frame for file in files}
    rows = lender["parameters"].astype({"parameter": str, "segment": object})
    rows = rows.fillna({"segment": ""})
    lender["parameters"], known = rows, rows.query("segment == ''")
    owner = known.parameter.str.split(".").str[0]
    free = list(tables["activities"].activity)
    listed = set(map(name_key, tables["agenda"].activity.unique())) - set(map(name_key, free))
    models = {"cost": "cost", "home": "home"}
    for names, theirs, stand_in in (
        (tables["modes"]["mode"], lender["modes"]["mode"], "bus"),
        (free, lender["activities"].activity, "errand"),
        (sorted(listed), lender["agenda"].activity, "work"),
    ):
        models |= {n: name_key(n) if name_key(n) in set(theirs) else stand_in for n in names}

    parts = []
    for name, model in models.items():
        rows = known[owner == model]
        source = np.where(rows.fixed, "assumed for sf25", "estimated on sf25's synthetic diaries")
        source = np.char.add(source, "" if name_key(name) == model else f", for {model}")
        parts.append(rows.assign(parameter=name + rows.parameter.str[len(model) :], source=source))
    segments = set(tables["persons"].get("segment", []))
    own = lender["parameters"][lender["parameters"].segment.isin(segments)]
    table = pd.concat([*parts, own.assign(source="assumed for sf25")], ignore_index=True)

    # With more or larger zones, the same constant would give more trips.
    there, here = _appeal(lender), _appeal(tables | {"parameters": table})
    for name, appeal in here.items():
        row, shift = table.parameter == f"{name}.constant", round(there[models[name]] - appeal, 2)
        table.loc[row, "value"] = (table.value[row] + shift).round(4)
        note = f", then shifted by {shift:+g} for this region's sizes and trips"
        table.loc[row, "source"] += note
    return table
