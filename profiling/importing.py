"""Import a large synthetic model and many synthetic trip records, through the command line."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openmatrix
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ddcm_jax.io.importers.mapping import load_mapping
from profiling.measure import MAX_GIGABYTES, Row, in_new_process, report, run_ddcm, run_python

ZONES, PERSONS, RECORDS = 1_500, 1_000_000, 10_000_000
LOAD = "import ddcm_jax; ddcm_jax.load_region('city')"
CASES = {
    f"{ZONES:,} zones, {PERSONS:,} persons": "task=import_region source=model hydra.run.dir=city",
    "loading that region": None,
    f"{RECORDS:,} records, Parquet": "task=import_fleet source=trips.parquet mapping=tlc",
    f"{RECORDS:,} records, CSV": "task=import_fleet source=trips.csv mapping=tlc",
}


def write_model(folder: Path, zones: int, persons: int, seed: int = 0) -> None:
    """Every matrix that the shipped mapping reads. Transit links a third of the pairs."""
    folder.mkdir()
    random, mapping = np.random.default_rng(seed), load_mapping("mtc")
    place = random.normal(0, 8, (zones, 2))
    miles = (np.linalg.norm(place[:, None] - place, axis=2) + 0.3).astype(np.float32)
    parts = [
        mode[part] for _, mode in mapping["modes"].items() for part in ("minutes", "wait", "cost")
    ]
    with openmatrix.open_file(folder / "skims.omx", "w") as file:
        for name in {"DIST", *(name for part in parts for name in part.factors())} - {"constant"}:
            per_mile = 2 if "TIME" in name else 25 if "WLK_" in name else 1
            per_mile *= 10 if "IVT" in name else 1
            matrix = (per_mile * miles * ("WLK_" not in name or miles < 10)).round(2)
            for period in [""] if name.startswith("DIST") else dict(mapping["periods"].items()):
                file[f"{name}__{period}".rstrip("_")] = matrix
    sizes = "RETEMPN HEREMPN TOTHH OTHEMPN TOTEMP COLLFTE COLLPTE AGE0519 HSENROLL"
    land_use = {name: random.integers(500, size=zones) for name in sizes.split()}
    pd.DataFrame({"TAZ": 1 + np.arange(zones), **land_use}).to_csv(folder / "land_use.csv")
    number, most = np.arange(persons), {"income": 150_000, "VEHICL": 3, "TAZ": zones + 1}
    homes = {name: random.integers(1, high, persons) for name, high in most.items()}
    pd.DataFrame({"HHID": number, **homes})[: persons // 2].to_csv(folder / "households.csv")
    own = {
        n: random.integers(1, high, persons)
        for n, high in {"age": 90, "pemploy": 5, "pstudent": 6}.items()
    }
    pd.DataFrame({"PERID": number, "household_id": number // 2, **own}).to_csv(
        folder / "persons.csv"
    )


def write_records(folder: Path, records: int, seed: int = 0) -> None:
    """With as many columns as New York's files."""
    random = np.random.default_rng(seed)
    pickup = np.datetime64("2027-01-01", "s") + random.integers(31 * 86_400, size=records)
    trips = {
        "tpep_pickup_datetime": pickup,
        "tpep_dropoff_datetime": pickup + random.integers(2_400, size=records),
    }
    trips |= {end: random.integers(1, 266, records) for end in ("PULocationID", "DOLocationID")}
    amounts = random.integers(300, 6_000, records) / 100
    trips |= dict.fromkeys(["fare_amount", *(f"other_{n}" for n in range(14))], amounts)
    pyarrow.csv.write_csv(pa.table(trips), folder / "trips.csv")
    pd.DataFrame(trips, copy=False).to_parquet(folder / "trips.parquet")


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        in_new_process(write_model, Path(folder, "model"), ZONES, PERSONS)
        in_new_process(write_records, Path(folder), RECORDS)
        for case, settings in CASES.items():
            seconds, peak = (
                run_ddcm(settings, folder) if settings else run_python(["-c", LOAD], folder)
            )
            faults = [f"{case}: over {MAX_GIGABYTES} GB"] if peak > MAX_GIGABYTES else []
            yield {"input": case, "seconds": f"{seconds:.0f}", "peak GB": f"{peak:.1f}"}, faults


if __name__ == "__main__":
    report(rows())
