"""Small regions with simulated diaries. They share their arrays' shapes, and so their kernels."""

import pandas as pd

import ddcm_jax as ddcm
from tests.regions import awkward_tables

COARSE = {"step_minutes": 120, "duration_cap_minutes": 250}
EXACT = COARSE | {"precision": "float64"}


def surveyed(seed, days=2, free=None, **model):
    """The tables, with diaries for those who have a feasible day, and the simulation."""
    tables = awkward_tables(seed)
    if free is not None:
        parameters = tables["parameters"]
        parameters["fixed"] = ~(parameters.parameter.isin(free) & (parameters.segment == ""))
    days_drawn = ddcm.simulate(ddcm.load_region(tables, **EXACT | model), days=days, seed=seed)
    tables["persons"]["diary_days"] = days * (days_drawn.persons.status == "ok")
    return tables | {"diaries": days_drawn.trips}, days_drawn


def with_values(tables, values):
    return tables | {"parameters": tables["parameters"].assign(value=values)}


def diary(text, person="p"):
    """Trips as lines of depart, origin, destination, mode, activity and on_agenda."""
    columns = ["depart", "origin", "destination", "mode", "activity", "on_agenda"]
    rows = [line.split() for line in text.split(";")]
    return pd.DataFrame(rows, columns=columns).assign(person=person)
