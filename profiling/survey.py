"""Estimate the stored specification on a survey like Montevideo's of 2016, and judge its fit."""

import argparse
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import yaml

import ddcm_jax as ddcm
from ddcm_jax.api.estimation.scoring import held_out, per_diary, person_scores
from ddcm_jax.io.folder import table_files
from ddcm_jax.io.region import COLUMNS
from profiling.measure import Row, report

SPECIFICATION = Path(__file__).with_name("montevideo")
RESOLUTION_MINUTES = 30  # which the region's stays of a minute halve
SCORING_MINUTES = 10  # a coarse resolution could flatter the steep curves of short stays
PLAIN_ITERATIONS = 30
BY = ["female", "age >= 65"]
MIN_TRIPS_USED, MIN_GAIN = 0.95, 1.0
TWIN_PERSONS, TWIN_DAYS, TWIN_SCALE = 128, 1_000, 0.01
SAME_MODE = "share of two-trip tours without a vehicle that keep their mode"
# Rows of the validation table, and how far the model may be off: absolutely, and relatively.
TARGETS = [
    ("all", "trips a day", None, 0, 0.04),
    ("all", "share of days at home", None, 0.02, 0),
    ("all", SAME_MODE, None, 0.03, 0),
    ("age >= 65: yes", "trips a day", None, 0.15, 0),
    ("female: 1", "share of trips by mode", "car", 0.02, 0),
    ("female: 0", "share of trips by mode", "car", 0.02, 0),
    ("all", "share of trips by mode", None, 0.02, 0),
    ("all", "mean km by purpose", None, 0, 0.15),
    ("all", "share of departures by hour", None, 0.015, 0),
]


def write_region(folder: Path, out: Path) -> None:
    """Copy a region, with the stored terms and estimates in place of its own."""
    ddcm.load_region(folder)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise ddcm.InputError(f"{out}: it is not empty; name a new folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out.parent) as draft:
        (copy := Path(draft, "region")).mkdir()
        files = table_files(folder, [*COLUMNS, "diaries"], "region")
        stored = (
            yaml.load(files.pop("region").read_bytes(), yaml.BaseLoader)
            if "region" in files
            else {}
        )
        for file in (files | table_files(SPECIFICATION, ["parameters", "terms"])).values():
            shutil.copyfile(file, copy / file.name)
        model = stored.get("model", {}) | {"resolution_minutes": RESOLUTION_MINUTES}
        (copy / "region.yaml").write_text(yaml.safe_dump({"model": model}))
        ddcm.load_region(copy)
        copy.replace(out)


def _row(measure: str, survey: str, model: str, target: str, is_met: bool) -> Row:
    cells = {"measure": measure, "survey": survey, "model": model, "target": target}
    return cells | {"met": "yes" if is_met else "NO"}, [f"missed: {measure}"] * (not is_met)


def validation_rows(validation: pd.DataFrame) -> Iterator[Row]:
    whom = (validation.by + ": " + validation.group).replace("all: all", "all")
    for persons, measure, name, absolute, relative in TARGETS:
        rows = validation[(whom == persons) & (validation.measure == measure)]
        for own in rows[rows.name == name].itertuples() if name else rows.itertuples():
            label = ", ".join(part for part in (measure, own.name, persons) if part != "all")
            style = ".1%" if measure.startswith("share") else ".2f"
            target = f"± {relative:.0%} of it" if relative else f"± {absolute:{style}}"
            is_met = abs(own.model - own.survey) <= absolute + relative * own.survey
            survey = f"{own.survey:{style}} (s.e. {own.survey_std_error:{style}})"
            yield _row(label, survey, f"{own.model:{style}}", target, is_met)


def twin_bus_rows(folder: Path, estimates: pd.DataFrame) -> Iterator[Row]:
    """Add a copy of the bus, in a nest whose scale says that the two are nearly one choice."""
    files = table_files(folder, COLUMNS)
    tables = {
        name: (pd.read_csv if file.suffix == ".csv" else pd.read_parquet)(file)
        for name, file in files.items()
    }
    tables["parameters"] = estimates[["parameter", "value"]]
    tables["modes"]["nest"] = tables["modes"]["mode"].map({"bus": "buses"})
    twinned = dict(tables)
    for name, column in {"modes": "mode", "skims": "mode", "terms": "applies_to"}.items():
        copy = tables[name][tables[name][column] == "bus"].assign(**{column: "twin"})
        twinned[name] = pd.concat([tables[name], copy])
    own = estimates[estimates.parameter.str.fullmatch(r"bus\.(constant|minutes|same_zone|repeat)")]
    added = dict(zip(own.parameter.str.replace("bus.", "twin."), own.value, strict=True))
    clock, counts = ddcm.load_region(folder).clock, []
    for source, values in ((tables, {}), (twinned, added | {"buses.scale": TWIN_SCALE})):
        model = {"day_start": clock.label(0), "resolution_minutes": RESOLUTION_MINUTES}
        region = ddcm.set_parameters(
            ddcm.load_region(source, persons=TWIN_PERSONS, **model), values
        )
        modes = ddcm.simulate(region, days=TWIN_DAYS).trips["mode"]
        counts.append((modes.isin(["bus", "twin"]).sum(), len(modes)))
    for name, before, after in zip(("bus trips", "all trips"), *counts, strict=True):
        change = after / before - 1
        yield _row(
            f"{name}, with an identical second bus",
            "",
            f"{change:+.1%}",
            "± 3%",
            abs(change) < 0.03,
        )


def _held_out_scores(folder: Path, fit: ddcm.Estimate, share: float) -> pd.DataFrame:
    region = ddcm.load_region(folder, parameters=fit.parameters, resolution_minutes=SCORING_MINUTES)
    likelihood = ddcm.Likelihood(region.take_persons(held_out(region, share, 0).nonzero()[0]))
    return person_scores(likelihood, likelihood.start, True)


def rows(folder: Path, holdout: float, save: Path | None) -> Iterator[Row]:
    started = time.perf_counter()
    with TemporaryDirectory() as temporary:
        write_region(folder, own := Path(temporary, "region"))
        settings = {"holdout": holdout, "progress": True}
        fit = ddcm.estimate(ddcm.load_region(own), by=BY, **settings)
        if save is not None:
            fit.parameters.to_csv(save, index=False, float_format="%.6g")
        metrics, used = fit.metrics, fit.metrics["trips_used"] / fit.metrics["trips_reported"]
        took = (
            f"{metrics['gradients']} gradients, {(time.perf_counter() - started) / 60:.1f} minutes"
        )
        yield _row(
            f"estimating {metrics['free_parameters']} parameters",
            "",
            took,
            "converges",
            metrics["converged"],
        )
        yield _row(
            "trips in the likelihood",
            "",
            f"{used:.1%}",
            f"≥ {MIN_TRIPS_USED:.0%}",
            used >= MIN_TRIPS_USED,
        )
        yield from validation_rows(fit.validation)
        if holdout:
            briefly = {
                "from_zeros": True,
                "standard_errors": "none",
                "iterations": PLAIN_ITERATIONS,
            }
            plain = ddcm.estimate(ddcm.load_region(folder), **briefly, **settings)
            ours, theirs = (
                _held_out_scores(*run, holdout) for run in ((own, fit), (folder, plain))
            )
            if not ours[["person", "trips"]].equals(theirs[["person", "trips"]]):
                raise ddcm.InputError(f"{folder}: its own specification uses other trips")
            gain, error = per_diary(ours, ours.log_likelihood - theirs.log_likelihood)
            label = "nats a held-out diary, over the folder's specification"
            yield _row(
                label, "", f"{gain:.2f} (s.e. {error:.2f})", f"≥ {MIN_GAIN:g}", gain >= MIN_GAIN
            )
        yield from twin_bus_rows(own, fit.parameters)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m profiling.survey", description=__doc__)
    parser.add_argument("folder", type=Path, help="a region with diaries")
    parser.add_argument(
        "--write", type=Path, metavar="OUT", help="only write it with the stored estimates"
    )
    parser.add_argument(
        "--holdout",
        type=float,
        default=0,
        help="score this share of households against its own specification",
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="for the new estimates")
    options = parser.parse_args()
    try:
        if options.write:
            write_region(options.folder, options.write)
        else:
            report(rows(options.folder, options.holdout, options.save))
    except ddcm.InputError as error:
        sys.exit(f"Error: {error}")
