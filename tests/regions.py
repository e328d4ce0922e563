"""Regions for tests."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SF25 = ROOT / "ddcm_jax" / "data" / "sf25"
STORED_VALUES = ROOT / "tests" / "data"
UMEA90 = ROOT.parent / "shared" / "regions" / "umea90"
needs_umea90 = pytest.mark.skipif(
    not UMEA90.is_dir(), reason="umea90 is not distributed with the project"
)


def read_tables(folder):
    """A folder's tables as text."""
    tables = {
        f.stem: pd.read_csv(f, dtype=str, keep_default_na=False) for f in folder.glob("*.csv")
    }
    tables |= {file.stem: pd.read_parquet(file) for file in folder.glob("*.parquet")}
    return {name: table for name, table in tables.items() if not name.startswith("expected")}


def reference_sf25():
    """The tables of sf25, with the parameters for which the reference values were computed."""
    parameters = pd.read_csv(STORED_VALUES / "sf25_parameters.csv", keep_default_na=False)
    return read_tables(SF25) | {"parameters": parameters}


def write_tables(tables, folder):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


def scaled(tables, factor):
    parameters = tables["parameters"]
    return tables | {"parameters": parameters.assign(value=parameters.value.astype(float) * factor)}


def assert_logsums_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=2e-4, rtol=1e-5, equal_nan=False)


def clock(minutes):
    return f"{minutes // 60:02d}:{minutes % 60:02d}"


def awkward_tables(seed, step_minutes=120, persons=24, zones=3):
    """A small random region with every feature. Its arrays have the same shapes for every seed."""
    random = np.random.default_rng(seed)
    names = ["NA", "007", "Å <b>", "7", "x"][:zones]
    modes = {"walk": "", "drive": "car", "bus": "", "carpool": "car", "bike": "bike"}
    skims = pd.DataFrame(
        product(names, names, modes, ["01:00", "08:30", "17:00"]),
        columns=["origin", "destination", "mode", "period"],
    )
    skims["minutes"] = np.round(step_minutes * random.uniform(0, 1.7, len(skims)), 1)
    for column in ("wait", "cost", "transfers"):
        skims[column] = random.uniform(0, 3, len(skims)).round(2)
    # The first rows are same-zone trips by each mode. They stay, and fix the longest trips.
    skims.loc[:14, "minutes"] = 2 * step_minutes
    skims["wait"] = skims.wait.clip(upper=skims.minutes)
    skims = skims[(skims.index < 15) | (random.uniform(size=len(skims)) < 0.6)]

    people = pd.DataFrame({"person": [f"p{n}" for n in range(persons)]})
    people["home_zone"] = random.choice(names, persons)
    people["segment"] = np.resize(["poor", "rich"], persons)
    people["weight"] = random.uniform(0.5, 3, persons).round(2)
    people[["has_car", "has_bike"]] = random.integers(2, size=(persons, 2))
    agenda = []
    for number, person in enumerate(people.person):
        for item in range(number % 3):
            earliest = 240 + 480 * item + int(random.integers(400))
            latest = min(earliest + int(random.choice([0, 40, 300, 700])), 1619)
            agenda.append(
                {
                    "person": person,
                    "activity": ["work", "shop"][(number // 3 + item) % 2],
                    "zone": random.choice(names),
                    "earliest_start": clock(earliest),
                    "latest_start": clock(latest % 1440),
                    "minutes": int(random.integers(2 * step_minutes)),
                    "preferred_start": clock(earliest + 20) if number % 4 else "",
                }
            )

    terms = [
        ("transfer", "trip", "bus", "transfers"),
        ("parking", "trip", "drive", "density"),
        ("switch", "start", "shop", "1"),
        ("switch", "start", "work", "1"),
        ("early", "start", "work", "early"),
        ("late", "start", "work", "late"),
        ("open", "rate", "shop", "share_open"),
        ("open_start", "start", "club", "share_open"),
        ("quiet", "rate", "home", "density"),
    ]
    spread = {"cost": 0.3, "early": 0.003, "late": 0.003, "walk.minutes": 0.005, "bus.wait": 0.2}
    spread |= {f"{mode}.constant": 1 for mode in modes} | {"walk.same_zone": 1}
    spread |= {name: 0.3 for name, *_ in terms if name not in spread}
    for activity in ("home", "shop", "club", "work"):
        spread |= {f"{activity}.constant": 1, f"{activity}.duration": 0.05}
        for curve, knot in product(("start", "rate"), ("0630", "1400", "0100")):
            spread[f"{activity}.{curve}.h{knot}"] = 0.3
    spread |= {"shop.size": 0.5, "club.size": 0.5, "home.rate.h2700": 0.3}
    parameters = [(name, "", random.normal(0, scale)) for name, scale in spread.items()]
    parameters += [(name, "rich", random.normal(0, 0.2)) for name in ("cost", "work.rate.h1400")]

    zone_times = pd.DataFrame(
        product(names, ["shop", "club"], ["09:00", "20:00"]), columns=["zone", "activity", "period"]
    )
    zone_times["share_open"] = random.uniform(size=len(zone_times)).round(2)
    return {
        "zones": pd.DataFrame(
            {
                "zone": names,
                "size_shop": random.choice([0, 2, 5], zones),
                "size_club": random.choice([0, 1, 3], zones),
                "density": random.uniform(size=zones).round(2),
            }
        ),
        "skims": skims,
        "modes": pd.DataFrame(modes.items(), columns=["mode", "vehicle"]),
        "activities": pd.DataFrame(
            [("shop", "08:00", "19:00", 20), ("club", "16:00", "06:00", step_minutes + 1)],
            columns=["activity", "opens", "closes", "min_minutes"],
        ),
        "persons": people,
        "agenda": pd.DataFrame(agenda),
        "parameters": pd.DataFrame(parameters, columns=["parameter", "segment", "value"]),
        "terms": pd.DataFrame(terms, columns=["parameter", "part", "applies_to", "variable"]),
        "zone_times": zone_times.sample(frac=0.7, random_state=seed % 2**32),
    }


def continuous_tables(seed):
    """As awkward, with short trips, a period that begins within a step, and agendas with little slack."""
    tables = awkward_tables(seed, step_minutes=20, persons=16)
    skims, parameters = tables["skims"], tables["parameters"]
    walks = [
        (*pair, "walk", period)
        for pair in (("NA", "007"), ("007", "NA"))
        for period in set(skims.period)
    ]
    walks = pd.DataFrame(sorted(walks), columns=skims.columns[:4]).assign(
        minutes=12.5, wait=0, cost=0, transfers=0
    )
    skims = pd.concat([walks, skims], ignore_index=True).drop_duplicates([*skims.columns[:4]])
    by_pair = (skims.origin != skims.destination) & (skims["mode"] != "walk")
    skims.loc[by_pair, "minutes"] = skims.minutes.clip(lower=13)
    parameters.loc[
        parameters.parameter.str.match("(walk|drive|bus|carpool|bike).constant"), "value"
    ] -= 6
    tight = [
        ("p3", "work", "007", "09:00", "09:15", 60),
        ("p3", "shop", "NA", "10:00", "10:20", 30),
        ("p6", "work", "007", "03:00", "03:25", 200),
        ("p9", "work", "007", "20:00", "20:30", 395),
    ]
    tight = pd.DataFrame(tight, columns=tables["agenda"].columns[:6]).assign(preferred_start="")
    tables["persons"].loc[[3, 6, 9], "home_zone"] = "NA"
    tables["zones"].loc[0, ["size_shop", "size_club"]] = 2
    skims = skims.replace({"period": {"08:30": "08:34"}})
    return tables | {"skims": skims, "agenda": pd.concat([tables["agenda"], tight])}
