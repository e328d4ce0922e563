"""The whole command on a million distinct persons, and on a sweep of short jobs."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ddcm_jax as ddcm
from profiling.cities import write_distinct_city144
from profiling.measure import MAX_GIGABYTES, Row, gigabytes, in_new_process, run_ddcm

MAX_TIME_GROWTH, MAX_MEMORY_GROWTH = 11, 1.5  # for ten times the persons
JOBS, MAX_SWEEP_RATIO = 20, 1.5
SWEEPS = {
    "region=sf25": "+set.all.cost=range(-1,0,0.05)",
    "task=dispatch days=64": "seed=range(20)",
    "task=learn learner=ppo_zone train.iterations=5 days=8": "learner.clip=range(0.1,0.295,0.01)",
    "task=learn region=report14 train.iterations=20 evaluate.persons=0": "seed=range(20)",
}


def population_rows(most: int) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        counts = {Path(folder, str(count)): count for count in (most // 10, most)}
        in_new_process(write_distinct_city144, counts)
        run_ddcm(f"region={most // 10}", folder)  # to fill the compilation cache
        fewer = None
        for count in counts.values():
            seconds, peak = run_ddcm(f"region={count}", folder)
            fewer = fewer or (seconds, peak)
            limits = {
                f"over {MAX_GIGABYTES} GB": peak > MAX_GIGABYTES,
                "time grows too fast": seconds > MAX_TIME_GROWTH * fewer[0],
                "memory grows too fast": peak > MAX_MEMORY_GROWTH * fewer[1],
            }
            row = {
                "distinct persons on city144": f"{count:,}",
                "seconds": f"{seconds:.0f}",
                "growth": f"{seconds / fewer[0]:.1f}×",
                "peak GB": f"{peak:.1f}",
            }
            yield row, [f"{count:,} persons: {text}" for text, missed in limits.items() if missed]


def _commuters(zones: int, persons: int, homes_apart: int) -> Row:
    """Taking only some home zones keeps the size of each group, and so the speed, of everyone."""
    tables = ddcm.synthetic_city(zones, 2 * persons, seed=1)
    region = ddcm.load_region(tables | {"agenda": tables["agenda"].drop_duplicates("person")})
    del tables
    rows = np.flatnonzero(region.persons.agenda.length)[:persons]
    region = region.take_persons(rows[region.persons.home[rows] % homes_apart == 0])
    metrics = ddcm.simulate(region).metrics
    row = {
        "zones": f"{zones:,}",
        "persons with one agenda item": f"{len(rows):,}",
        "of whom timed": f"{metrics['persons']:,}",
        "persons/s": f"{metrics['persons_per_second']:,.0f}",
        "peak GB": f"{gigabytes():.1f}",
    }
    return row, []


def commuter_rows(quick: bool = False) -> Iterator[Row]:
    cases = [(90, 200_000, 1), (1_240, 1_000_000, 40)]
    return (in_new_process(_commuters, *case) for case in cases[: 1 if quick else None])


def sweep_rows() -> Iterator[Row]:
    for settings, swept in SWEEPS.items():
        with TemporaryDirectory() as one, TemporaryDirectory() as many:
            alone = run_ddcm(settings, one)[0]
            together = run_ddcm(f"-m {settings} {swept} hydra.sweep.dir=out", many)[0]
            jobs = [json.loads(file.read_text()) for file in Path(many).glob("out/*/metrics.json")]
        assert len(jobs) == JOBS
        arithmetic = sum(job.get("seconds", 0) + job.get("train_seconds", 0) for job in jobs)
        ratio = together / (alone + arithmetic)
        row = {
            "sweep": f"`{settings}` over `{swept.partition('=')[0]}`",
            "one job, cold s": f"{alone:.1f}",
            f"{JOBS} jobs, cold s": f"{together:.1f}",
            "their arithmetic s": f"{arithmetic:.1f}",
            "ratio": f"{ratio:.2f}×",
        }
        yield row, [f"{settings}: a sweep costs too much"] * (ratio > MAX_SWEEP_RATIO)
