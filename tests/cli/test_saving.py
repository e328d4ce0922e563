"""What a run may replace in its folder, and what a broken one leaves there."""

import csv
import json
import os
import shutil
import signal
import time
from contextlib import suppress
from hashlib import sha256

import pandas as pd
import pytest

from ddcm_jax import InputError, resumable
from ddcm_jax.cli.config import Config
from ddcm_jax.cli.saving import RunFolder
from ddcm_jax.io import provenance
from ddcm_jax.io.files import read_table
from ddcm_jax.io.output import publish
from ddcm_jax.io.provenance import LastLoaded, note_input, noting_inputs
from ddcm_jax.runtime.journal import JournalSection
from tests.command import Command
from tests.fleets import fleet_tables
from tests.regions import ROOT, write_tables

TABLE = [pd.DataFrame({"a": [1]})]


def save(folder, *names, **config):
    RunFolder(folder, Config(**config)).save(
        dict.fromkeys(names, TABLE) | {"metrics.json": "{}"}, {}
    )
    return {file.name for file in folder.glob("[!.]*")} - {"metrics.json"}


def test_a_run_replaces_its_tasks_earlier_files_and_no_others(tmp_path):
    (tmp_path / "notes.csv").write_text("mine")
    assert save(tmp_path, "trips.csv", "flows.csv") == {"notes.csv", "trips.csv", "flows.csv"}
    assert save(tmp_path, "trips.csv", format="parquet") == {"notes.csv", "trips.parquet"}
    assert save(tmp_path, "days.csv", task="dispatch") == {"notes.csv", "trips.parquet", "days.csv"}
    with pytest.raises(InputError, match=r"notes\.csv is not from an earlier run"):
        save(tmp_path, "notes.csv")
    assert (tmp_path / "notes.csv").read_text() == "mine"


@pytest.mark.parametrize("name", ["parameters.csv", "diaries.csv"])
def test_an_import_stops_before_a_table_that_was_edited_or_added(tmp_path, name):
    save(tmp_path, "parameters.csv", task="import_region")
    (tmp_path / name).write_text("mine")
    os.utime(tmp_path / name, (0, 0))
    with pytest.raises(InputError, match=name):
        RunFolder(tmp_path, Config(task="import_region"))


def test_a_copy_with_new_times_is_not_taken_for_an_edit(tmp_path):
    save(tmp_path, "trips.csv")
    os.utime(tmp_path / "trips.csv", (0, time.time() + 600))
    assert save(tmp_path, "flows.csv") == {"flows.csv"}


def test_progress_is_not_recalled_by_other_code(tmp_path, monkeypatch):
    package = shutil.copytree(ROOT / "ddcm_jax" / "io", tmp_path / "package" / "io")
    monkeypatch.setattr(provenance, "__file__", str(package / "provenance.py"))
    monkeypatch.setattr("ddcm_jax.io.journal.versions", provenance.versions.__wrapped__)

    def recalled():
        with suppress(KeyboardInterrupt), resumable(tmp_path):
            found = (notes := JournalSection(lambda: "work")).recall(0)
            notes.keep(0, 1)
            raise KeyboardInterrupt
        return found

    assert (recalled(), recalled()) == (None, 1)
    (package / "table.py").write_text("# changed")
    assert recalled() is None


def test_a_run_into_its_inputs_folder_can_be_repeated(ddcm, tmp_path):
    folder = write_tables(fleet_tables(0), tmp_path / "taxis")
    command = (*FLEET, "days=9", "hydra.run.dir=taxis")
    assert ddcm(*command).returncode == 0
    assert "already in" in ddcm(*command).stdout
    shutil.copy(folder / "fleet.csv", folder / "Fleet.parquet")
    assert "taxis/fleet.* has changed" in ddcm(*command).stderr


@pytest.mark.parametrize("kind", [object, "str", "category"])
def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path, kind):
    names = ["=1+1", "+A1", "-2+3", "@SUM(1)", "-1", "-0.5e3", "a=b", "it's", "'t Hof"]
    publish(tmp_path, {"t.csv": [pd.DataFrame({"=x": -1.5, "zone": pd.Series(names, dtype=kind)})]})
    header, *rows = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert header == ["'=x", "zone"]
    assert rows == [["-1.5", "'" * (row < 4) + name] for row, name in enumerate(names)]
    table = read_table(tmp_path / "t.csv", ["zone"])
    assert (table.cells("zone"), "=x" in table) == (names, True)


def test_a_failed_write_leaves_earlier_results_whole(tmp_path):
    def failing_table():
        yield pd.DataFrame({"a": [1]})
        raise OSError("No space left on device")

    publish(tmp_path, {"first.txt": "old", "stale.txt": "old"})
    with pytest.raises(OSError, match="No space"):
        publish(tmp_path, {"first.txt": "new", "table.csv": failing_table()})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old", "old"]
    publish(tmp_path, {"first.txt": "new", "stale.txt": None})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


FLEET = ("task=dispatch", "fleet=taxis", "evaluate.upper_bound=false", "batch_size=8")


def test_a_run_records_its_inputs_and_replaces_no_other_runs_results_unasked(ddcm, tmp_path):
    demand = write_tables(fleet_tables(0), tmp_path / "taxis") / "demand.csv"
    command = (*FLEET, "days=9", "hydra.run.dir=out")
    assert ddcm(*command).returncode == 0
    results = (tmp_path / "out/day_results.csv").read_text()
    origin = json.loads((tmp_path / "out/.hydra/provenance.json").read_text())
    assert origin["inputs"]["taxis/demand.csv"] == sha256(demand.read_bytes()).hexdigest()
    assert origin["versions"]["pandas"] == pd.__version__

    assert "already in" in ddcm(*command).stdout
    assert "another run's results: seed was 0" in ddcm(*command, "seed=1").stderr
    other_task = ddcm("persons=1", "overwrite=true", "hydra.run.dir=out")
    assert "holds the results of task=dispatch" in other_task.stderr
    write_tables(fleet_tables(0, cars=(1, 2, 12)), demand.parent)
    assert "fleet.csv has changed" in ddcm(*command).stderr
    assert (tmp_path / "out/day_results.csv").read_text() == results

    assert ddcm(*command, "overwrite=true", "profile=true").returncode == 0
    assert (tmp_path / "out/day_results.csv").read_text() != results
    assert b"measure_days" in next(tmp_path.glob("out/trace/**/*.xplane.pb")).read_bytes()
    assert "overwrite: false" in (tmp_path / "out/.hydra/config.yaml").read_text()


def test_a_run_goes_on_after_ctrl_c_and_a_kill(ddcm, tmp_path):
    write_tables(fleet_tables(0), tmp_path / "taxis")
    command = (*FLEET, "days=4000", "hydra.run.dir=out")

    def saved():
        return sorted(tmp_path.glob("out/.progress/*.progress"))

    for stop in (signal.SIGINT, signal.SIGKILL):
        before, running = len(saved()), Command(tmp_path, *command)
        while len(saved()) == before and running.process.is_alive():
            time.sleep(0.01)
        os.kill(running.process.pid, signal.SIGSTOP)
        assert "another run is using" in ddcm(*command).stderr
        os.kill(running.process.pid, stop)
        if stop == signal.SIGINT:
            os.kill(running.process.pid, signal.SIGCONT)
        done = running.wait()
        assert ("hydra.run.dir=" if stop == signal.SIGINT else "going on from") in done.stderr
        assert not list(tmp_path.glob("out/[!.]*"))

    assert "another run's progress: seed was 0" in ddcm(*command, "seed=1").stderr
    saved()[0].write_bytes(saved()[0].read_bytes()[:-1])
    assert f"{saved()[0]}: this saved progress is damaged" in ddcm(*command).stderr
    saved()[0].unlink()
    assert ddcm(*command).returncode == ddcm(*command[:-1], "hydra.run.dir=whole").returncode == 0
    for name in ("day_results.csv", "zone_results.csv"):
        assert (tmp_path / "out" / name).read_text() == (tmp_path / "whole" / name).read_text()
    assert not (tmp_path / "out/.progress").exists()


def test_a_sweeps_input_is_read_again_only_if_it_has_changed(tmp_path):
    file, last, loads = tmp_path / "table.csv", LastLoaded(), []

    def load():
        note_input(file)
        loads.append(file.read_text())
        return loads[-1]

    for key, text in [(1, "a"), (1, "a"), (1, "b"), (2, "b")]:
        file.write_text(text)
        with noting_inputs() as inputs:
            assert last(key, load) == text
        assert inputs == {str(file): sha256(text.encode()).hexdigest()}
    assert loads == ["a", "b", "b"]
