"""What a run may replace in its folder."""

import os

import pandas as pd
import pytest

from ddcm_jax import InputError
from ddcm_jax.config import Config
from ddcm_jax.tasks.saving import RunFolder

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
    os.utime(tmp_path / name, (0, (tmp_path / "metrics.json").stat().st_mtime + 60))
    with pytest.raises(InputError, match=name):
        RunFolder(tmp_path, Config(task="import_region"))
