"""A tiny regional model in ActivitySim's files, whose every number is known."""

import numpy as np
import pandas as pd
import pytest

ZONES = [10, 20, 35]
DRIVE = np.array([[0, 4, 8], [5, 0, 6], [9, 7, 0]], float)
BUS = np.array([[0, 1200, -999], [np.nan, 0, 900], [np.inf, 1000, 0]])
MATRICES = {"DIST": DRIVE / 2, "CAR__AM": DRIVE, "CAR__PM": 2 * DRIVE, "IVT": BUS}
MATRICES |= {"WAIT": np.full((3, 3), 300), "FARE": np.full((3, 3), 250)}
MAPPING = """\
extends: mtc
periods: {AM: 3:00, PM: 15:00}
modes:
  car: {minutes: {CAR: 1, constant: 2}, cost: {DIST: 0.2}}
  walk: {minutes: {DIST: 20}, longest_minutes: 85}
  bus: {minutes: {IVT: 0.01}, wait: {WAIT: 0.01}, cost: {FARE: 0.01}}
  passenger: null
  ride_hail: null
  bike: null
  tram: null
  rail: null
activities: {shop: {size: {RETEMPN: 2}}, eat: null, errand: null, leisure: null}
roles: {university: null, pupil: null, part_time: null}
survey: {activities: {eat: null, shop: [shopping, atwork]}}
"""
TABLES = {
    "land_use": "TAZ,RETEMPN,TOTEMP,x,y\n10,1,100,0,0\n20,0,300,1.5,2\n35,4,0,3,4\n",
    "households": "HHID,TAZ,income,VEHICL\n007,10,20000,1\n8,35,90000,0\n",
    "persons": "PERID,household_id,age,pemploy,workplace_zone_id\n1,007,40,1,35\n2,007,9,4,-1\n3,8,30,1,-1\n",
}
SURVEY = {
    "survey_persons": "person_id\n1\n2\n",
    "survey_tours": "tour_id,start,end,parent_tour_id\n5,12,12,9\n7,19,20,\n9,8,17,\n",
    "survey_joint_tour_participants": "tour_id,person_id\n7,1\n7,2\n",
    "survey_trips": """\
trip_id,person_id,tour_id,outbound,purpose,origin,destination,depart,trip_mode
1,1,5,True,atwork,20,10,12.0,WALK
2,1,5,False,Work,10,20,12.0,WALK
3,1,7,True,shopping,10,10,19.0,DRIVEALONEFREE
4,1,7,False,Home,10,10,20.0,DRIVEALONEFREE
5,1,9,True,work,10,20,8.0,WALK_LOC
6,1,9,False,Home,20,10,17.0,WALK
""",
}


def write_omx(path, matrices=MATRICES, lookup=ZONES, order=(0, 1, 2)):
    """`order` gives the zone of each row. Any other zone has made-up values."""
    with pytest.importorskip("openmatrix").open_file(path, "w") as file:
        for name, matrix in matrices.items():
            padded = np.pad(matrix, (0, max(max(order) - 2, 0)), constant_values=1)
            file[name] = padded[np.ix_(order, order)]
        if lookup is not None:
            file.create_mapping("zone", np.array(lookup))


def write_model(folder, **tables):
    folder.mkdir(exist_ok=True)
    write_omx(folder / "skims.omx")
    (folder / "mapping.yaml").write_text(MAPPING)
    for name, text in (TABLES | tables).items():
        (folder / f"{name}.csv").write_text(text, encoding="utf-8")
    return folder


def records():
    """Two days of trips, with New York's column names."""
    rows = [
        ("2027-01-04 07:10:00", 10, 1, 2, 8.0),
        ("2027-01-05 07:50:00", 20, 1, 2, 12.5),
        ("2027-01-04 07:59:59", 6, 2, 3, 5.0),
        ("2027-01-05 08:00:00", 30, 1, 2, 20.0),
        ("2027-01-05 08:30:00", 4, 3, 3, 4.0),
    ]
    columns = [
        "tpep_pickup_datetime",
        "tpep_dropoff_datetime",
        "PULocationID",
        "DOLocationID",
        "fare_amount",
    ]
    table = pd.DataFrame(rows * 30, columns=columns)
    table[columns[0]] = pd.to_datetime(table[columns[0]])
    table[columns[1]] = table[columns[0]] + pd.to_timedelta(table[columns[1]], "min")
    return table
