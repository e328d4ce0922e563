"""The command, run as users run it."""

import json
from collections import defaultdict

import pandas as pd
import pytest

from tests.command import run_installed
from tests.continuous_reference import ContinuousReference
from tests.fleets import fleet_tables
from tests.models import TABLES, write_model
from tests.regions import SF25, awkward_tables, read_tables, write_tables
from tests.surveys import surveyed

# The clock of the other tests, whose compiled kernels these can then share.
GRID = ("model.step_minutes=120", "model.duration_cap_minutes=250")


@pytest.mark.slow
def test_the_bare_command_simulates_lawful_days_in_sf25(tmp_path):
    done = run_installed(tmp_path)
    assert done.returncode == 0, done.stderr
    assert "3,337 persons" in done.stdout
    (run,) = tmp_path.glob("runs/*/*")
    names = {file.name for file in run.iterdir()}
    assert names == {".hydra", "metrics.json", "person_results.csv", "report.html", "trips.csv"}
    metrics, trips = json.loads((run / "metrics.json").read_text()), pd.read_csv(run / "trips.csv")
    assert (metrics["persons"], metrics["infeasible"]) == (3337, 0)
    assert metrics["trips_per_person"] == pytest.approx(len(trips) / 3337)
    assert {"persons_per_second", "compile_seconds", "device"} < set(metrics)
    assert " ".join(trips.columns) == (
        "person day tour depart origin destination mode activity on_agenda minutes cost "
        "activity_start activity_end"
    )
    persons = pd.read_csv(run / "person_results.csv")
    assert list(persons.columns) == ["person", "status", "reason", "logsum", "trips"]
    assert persons.logsum.mean() == pytest.approx(metrics["mean_logsum"])
    assert (metrics["time"], metrics["persons_redone_in_float64"]) == ("continuous", 0)
    reference, days = ContinuousReference(read_tables(SF25)), defaultdict(list)
    for trip in trips.astype(dict.fromkeys(["person", "origin", "destination"], str)).to_dict(
        "records"
    ):
        days[trip["person"]].append(trip)
    for person in reference.persons:
        reference.check_day(person, days[person])


@pytest.mark.slow
def test_a_sweep_over_a_parameter_in_a_folder_with_an_awkward_name(ddcm, tmp_path):
    tables = awkward_tables(0)
    tables["persons"]["segment"] = tables["persons"].segment.replace("poor", "18-24 år, v1.x")
    write_tables(tables, tmp_path / "Umeå (a=1), b")
    tables["parameters"].assign(value=0).to_csv(tmp_path / "zéro.csv", index=False)
    done = ddcm(
        *("-m", "region=Umeå (a=1), b", "parameters=zéro.csv", *GRID),
        *(
            "+set.all.walk.constant=-30,oops,2",
            "+set.18-24 år, v1.x.cost=-1",
            "days=50",
            "persons=20",
        ),
        "hydra.run.dir=sweep (é)",
    )
    assert done.returncode == 1
    cause = "set.all.walk.constant: 'oops' is not a number"
    assert f"job 1 has no results: {cause}" in done.stderr
    assert (tmp_path / "sweep (é)/1/error.txt").read_text(encoding="utf-8").startswith(cause)
    assert f"Run 1 has no results: {cause}" in ddcm("task=summarize", "sweep=sweep (é)").stdout
    none, many = (pd.read_csv(tmp_path / "sweep (é)" / job / "trips.csv") for job in "02")
    assert (none["mode"] == "walk").mean() < 0.1 < 0.5 < (many["mode"] == "walk").mean()
    assert set(many.day) == set(range(50))
    assert len(pd.read_csv(tmp_path / "sweep (é)" / "2" / "person_results.csv")) == 20


def test_expected_values_on_request(ddcm, tmp_path):
    write_tables(awkward_tables(0), tmp_path / "007")
    done = ddcm("region=007", *GRID, "expected=true", "hydra.run.dir=out")
    assert done.returncode == 0, done.stderr
    assert "with no feasible day" in done.stdout
    persons, flows = (
        pd.read_csv(tmp_path / "out" / f"{n}.csv") for n in ("person_results", "expected_flows")
    )
    weight = awkward_tables(0)["persons"].weight
    assert flows.trips.sum() == pytest.approx((persons.expected_trips * weight).sum())


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("person=3", "Did you mean 'persons'?"),
        ("+model.step_minute=5", "Did you mean 'model.step_minutes'?"),
        ("model.step_minutes=7", "divides a day"),
        ("days=many", "days: Value 'many'"),
        ("+set.all.car.constnt=1", "Did you mean 'car.constant'?"),
        ("region=atlantis", "'atlantis' is neither a folder nor one of sf25"),
        ("task=fly", "unknown task 'fly'"),
        ("seed=1,2", "add -m"),
        ("learner=nerual", "Did you mean 'neural'?"),
        ("learner.ridge=1", "neural has no such setting"),
        ("checkpoint=nowhere", "nowhere: there is no such checkpoint"),
        ("fleet=five_region", "add task=dispatch"),
        ("scenario=faster_bus", "it is for task=compare"),
        ("task=summarize", "needs the folder of a sweep"),
        ("experiment=fleet_size", "Did you mean 'fleet_sizes'?"),
        ("hosts.count=2", "give the first host's ADDRESS:PORT"),
        ("gpus=2", "it is for a sweep"),
        ("hydra.run.dir=", "it is empty"),
        ("seeds=1,2", "it is for task=learn"),
    ],
)
def test_a_bad_setting_gets_one_line_and_writes_nothing(ddcm, tmp_path, argument, message):
    done = ddcm(argument)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert message in line
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_a_users_configuration_file_and_a_repeat_of_its_run(ddcm, tmp_path):
    write_tables(awkward_tables(0), tmp_path / "city")
    (tmp_path / "config.yaml").write_text(
        "defaults: [ddcm, _self_]\nregion: city\nmodel: {step_minutes: 120, duration_cap_minutes: 250}\n"
        "set: {all: {walk: {constant: 5}}}"
    )
    ddcm("-cd", ".", "-cn", "config", "+set.all.walk.constant=-30", "hydra.run.dir=first")
    ddcm("-cd", "first/.hydra", "-cn", "config", "hydra.run.dir=again")
    first, again = (pd.read_csv(tmp_path / run / "trips.csv") for run in ("first", "again"))
    assert (first["mode"] == "walk").mean() < 0.1
    pd.testing.assert_frame_equal(first, again)


@pytest.mark.slow
def test_learn_in_a_sweep_then_summarize_and_simulate(ddcm, tmp_path):
    write_tables(awkward_tables(0), tmp_path / "city")
    region = ("region=city", *GRID)
    done = ddcm(
        *("-m", "task=learn", "learner=td_post", *region, "learner.features.car=false"),
        *("train.episodes=10,500", "seeds=0,1", "hydra.sweep.dir=sweep"),
    )
    assert done.returncode == 0, done.stderr
    metrics = json.loads((tmp_path / "sweep/1/seed_1/metrics.json").read_text())
    assert pd.read_csv(tmp_path / "sweep/1/seed_1/evaluation.csv").kl.mean() == pytest.approx(
        metrics["kl"]
    )

    done = ddcm("task=summarize", "sweep=sweep", "baseline=train.episodes=10", "hydra.run.dir=sum")
    assert done.returncode == 0, done.stderr
    differences = pd.read_csv(tmp_path / "sum/differences.csv").set_index("metric")
    assert differences.ratio["episodes"] == pytest.approx(50)
    assert differences.difference["score"] > 0

    done = ddcm(*region, "checkpoint=sweep/1/seed_1", "hydra.run.dir=days")
    assert done.returncode == 0, done.stderr
    logsums = pd.read_csv(tmp_path / "days/person_results.csv").query("status == 'ok'").logsum
    learned = pd.read_csv(tmp_path / "sweep/1/seed_1/evaluation.csv").logsum
    assert list(logsums) == pytest.approx(list(learned), abs=1e-4)
    refused = ddcm(*region, "checkpoint=sweep/1/seed_1", "+set.all.walk.constant=-30")
    assert refused.returncode == 1
    assert "made for other parameters: walk.constant" in refused.stderr


@pytest.mark.slow
def test_train_a_dispatcher_and_evaluate_it_again(ddcm, tmp_path):
    write_tables(fleet_tables(0), tmp_path / "Taxi (é)")
    fleet = ("fleet=Taxi (é)", "days=20", "model.objective=fare", "model.empty_cost=0.1")
    done = ddcm("task=learn", "learner=ppo_zone", *fleet, "train.seconds=0.5", "hydra.run.dir=a")
    assert done.returncode == 0, done.stderr
    done = ddcm(
        "task=dispatch", "checkpoint=a", *fleet, "evaluate.upper_bound=false", "hydra.run.dir=b"
    )
    assert done.returncode == 0, done.stderr
    first, again = (json.loads((tmp_path / run / "metrics.json").read_text()) for run in "ab")
    assert first["fulfilment"] == again["fulfilment"] < first["upper_bound"]
    assert again["upper_bound"] is None
    assert len(pd.read_csv(tmp_path / "a" / "policies.csv")) == 5
    assert "Umeå &lt;b&gt;" in (tmp_path / "a" / "report.html").read_text(encoding="utf-8")
    assert "add task=dispatch" in ddcm("checkpoint=a").stderr


def test_estimate_and_then_compare_in_a_sweep(ddcm, tmp_path):
    write_tables(surveyed(2, 20, ["walk.constant", "bus.minutes", "bus.wait"])[0], tmp_path / "é")
    region = ("region=é", *GRID)
    done = ddcm("task=estimate", *region, "estimate.from_zeros=true", "hydra.run.dir=fit")
    assert done.returncode == 0, done.stderr
    metrics = json.loads((tmp_path / "fit/metrics.json").read_text())
    assert metrics["converged"]
    assert (metrics["diaries_skipped"], metrics["free_parameters"]) == (0, 2)

    done = ddcm(
        *("-m", "task=compare", *region, "scenario=cordon_toll", "edit.toll.mode=bus"),
        *("edit.toll.shift=0,2", "parameters=fit/parameters.csv", "+set.all.cost=-1"),
        *("covariance=fit/covariance.csv", "elasticities=false", "hydra.sweep.dir=tolls"),
    )
    assert done.returncode == 0, done.stderr
    free, dear = (json.loads((tmp_path / f"tolls/{n}/metrics.json").read_text()) for n in "01")
    assert (free["logsum_change"], free["trips_change"], free["money_change_std_error"]) == (
        0,
        0,
        0,
    )
    assert dear["logsum_change"] < 0 < dear["logsum_change_std_error"]


def test_import_a_region_and_export_its_days(ddcm, tmp_path):
    write_model(tmp_path / "modèle")
    command = ("task=import_region", "source=modèle", "mapping=modèle/mapping.yaml")
    refused = ddcm(*command, "hydra.run.dir=modèle")
    assert "might be overwritten" in refused.stderr
    assert (tmp_path / "modèle/persons.csv").read_text() == TABLES["persons"]
    for suffix in ("csv", "parquet"):
        done = ddcm(*command, f"format={suffix}", "overwrite=true", "hydra.run.dir=city")
        assert done.returncode == 0, done.stderr
    assert not list(tmp_path.glob("city/*.csv"))

    done = ddcm(
        "region=city", "export=omx,matsim,activitysim", "format=parquet", "hydra.run.dir=out"
    )
    assert done.returncode == 0, done.stderr
    assert {"trips.omx", "plans.xml.gz"} < {file.name for file in (tmp_path / "out").iterdir()}
    trips, final = (
        pd.read_parquet(tmp_path / f"out/{n}.parquet") for n in ("trips", "final_trips")
    )
    assert list(trips.activity) == list(final.purpose)
    assert (trips.activity == "work").sum() == 2


def test_help_has_examples(ddcm):
    assert "ddcm -m +set.all.cost=" in ddcm("--help").stdout
