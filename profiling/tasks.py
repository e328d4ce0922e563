"""Each task through the command and through Python, cold and warm, on new inputs of two sizes."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import ddcm_jax as ddcm
from ddcm_jax.api.appraisal.edits import example_edits
from ddcm_jax.api.sweeps import summarize
from ddcm_jax.io.runs import read_sweep
from profiling import importing
from profiling.cities import write_surveyed_city, write_tables
from profiling.fleet import synthetic_fleet
from profiling.measure import MAX_GIGABYTES, Row, in_new_process, run_ddcm, seconds_of


class Size(NamedTuple):
    zones: int
    persons: int
    fleet_zones: int
    cars: int
    records: int
    jobs: int


SIZES = {"small": Size(12, 300, 5, 300, 10_000, 2), "large": Size(80, 2_000, 30, 3_000, 10**6, 40)}
DAYS, ITERATIONS, SEARCH = 64, 20, 5


class Case(NamedTuple):
    """Both interfaces read the files. Only the command writes any."""

    settings: str
    call: Callable[[], object]
    count: int
    unit: str


def cases(size: Size) -> dict[str, Case]:
    def city() -> ddcm.Region:
        return ddcm.load_region("city")

    def compare() -> object:
        base = city()
        toll = ddcm.edit_region(base, **example_edits("cordon_toll", base)["toll"])
        return ddcm.compare(base, toll)

    def learn(learner: str) -> Case:
        budget = f"train.iterations={ITERATIONS} evaluate.persons=0 persons=64"
        few = {"iterations": ITERATIONS, "evaluated_persons": 0}
        return Case(
            f"task=learn region=city learner={learner} {budget}",
            lambda: ddcm.train(city().sample_persons(64), learner, **few),
            ITERATIONS,
            "iterations",
        )

    everyone, alone = (size.persons, "persons"), {"days": DAYS, "upper_bound": False}
    taxis = f"fleet=taxis days={DAYS} evaluate.upper_bound=false"
    return {
        "simulate": Case("region=city", lambda: ddcm.simulate(city()).trips, *everyone),
        "expected": Case(
            "region=city expected=true",
            lambda: (ddcm.simulate(region := city()), ddcm.expect(region)),
            *everyone,
        ),
        "estimate": Case(
            f"task=estimate region=city persons={size.persons // 4} estimate.iterations={SEARCH}",
            lambda: ddcm.estimate(city().sample_persons(size.persons // 4), iterations=SEARCH),
            size.persons // 4,
            "diaries",
        ),
        "compare": Case(
            "task=compare region=city scenario=cordon_toll elasticities=false", compare, *everyone
        ),
        "calibrate": Case(
            "task=calibrate region=city targets=targets.csv",
            lambda: ddcm.calibrate(city(), "targets.csv"),
            *everyone,
        ),
        "accessibility": Case(
            "task=accessibility region=city",
            lambda: ddcm.accessibility(city()),
            size.zones**2,
            "pairs",
        ),
        "learn td_post": learn("td_post"),
        "learn neural": learn("neural"),
        "learn ppo_zone": Case(
            f"task=learn learner=ppo_zone {taxis} train.iterations={ITERATIONS} "
            "evaluate.baselines=false",
            lambda: ddcm.train_dispatcher(
                ddcm.load_fleet("taxis"), iterations=ITERATIONS, baselines=False, **alone
            ),
            ITERATIONS,
            "iterations",
        ),
        "dispatch": Case(
            f"task=dispatch {taxis}",
            lambda: ddcm.dispatch(ddcm.load_fleet("taxis"), **alone),
            DAYS,
            "days",
        ),
        "make_fleet": Case(
            "task=make_fleet region=city cars=50",
            lambda: ddcm.make_fleet(city(), cars=50),
            *everyone,
        ),
        "import_region": Case(
            "task=import_region source=model",
            lambda: ddcm.import_region("model"),
            10 * size.persons,
            "persons",
        ),
        "import_fleet": Case(
            "task=import_fleet source=trips.parquet mapping=tlc",
            lambda: ddcm.import_fleet("trips.parquet", "tlc"),
            size.records,
            "records",
        ),
        "summarize": Case(
            "task=summarize sweep=sweep",
            lambda: summarize(read_sweep(Path("sweep")), None, None),
            size.jobs,
            "runs",
        ),
    }


def write_inputs(folder: Path, size: Size, seed: int) -> None:
    write_surveyed_city(folder / "city", size.zones, size.persons, seed)
    (folder / "targets.csv").write_text("by,name,share\nmode,bus,0.2\npurpose,shop,0.1\n")
    write_tables(folder / "taxis", synthetic_fleet(size.fleet_zones, size.cars, 6, seed))
    importing.write_model(folder / "model", size.zones, 10 * size.persons, seed)
    importing.write_records(folder, size.records, seed)
    run_ddcm(f"-m region=city persons=10 seed=range({size.jobs}) hydra.sweep.dir=sweep", folder)


def in_python(folder: str, size: Size, name: str) -> tuple[float, float]:
    with chdir(folder):
        call = cases(size)[name].call
        return seconds_of(call), seconds_of(call)


def rows(sizes: Sequence[str], seed: int) -> Iterator[Row]:
    for label in sizes:
        with TemporaryDirectory() as folder:
            in_new_process(write_inputs, Path(folder), SIZES[label], seed)
            for name, case in cases(SIZES[label]).items():
                shutil.rmtree(Path(folder, "cache"), ignore_errors=True)
                (cold, peak), (warm, _) = (run_ddcm(case.settings, folder) for _ in range(2))
                first, again = in_new_process(in_python, folder, SIZES[label], name)
                row = {
                    "task": name,
                    "input": label,
                    "command, cold s": f"{cold:.1f}",
                    "warm s": f"{warm:.1f}",
                    "Python, cold s": f"{first:.1f}",
                    "again s": f"{again:.2f}",
                    "per second": f"{case.count / again:,.0f} {case.unit}",
                    "peak GB": f"{peak:.1f}",
                }
                yield row, [f"{name}, {label}: over {MAX_GIGABYTES} GB"] * (peak > MAX_GIGABYTES)
