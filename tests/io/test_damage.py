"""Every reader of a binary file, on copies with one flipped bit."""

from contextlib import suppress

import jax
import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.io.files import read_table
from ddcm_jax.io.importers.mapping import load_mapping
from ddcm_jax.io.importers.omx import Matrices
from ddcm_jax.io.importers.records import RecordReader
from ddcm_jax.io.output import publish
from ddcm_jax.runtime.journal import JournalSection
from tests.models import MATRICES, ZONES, records, write_omx
from tests.regions import ROOT, awkward_tables

FLIPS = 150


def outcomes(file, read, tail=0):
    """What `read` gives for the copies that it accepts. Half of the flips are in the `tail` bytes."""
    whole, random, accepted = file.read_bytes(), np.random.default_rng(0), []
    for flip in range(FLIPS):
        damaged, span = bytearray(whole), tail if tail and flip % 2 else len(whole)
        damaged[-1 - random.integers(span)] ^= 1 << random.integers(8)
        file.write_bytes(damaged)
        try:
            accepted.append(read())
        except ddcm.InputError as error:
            assert file.name in str(error)  # noqa: PT017
    assert len(accepted) < FLIPS
    return accepted


def footer_bytes(file):
    return int.from_bytes(file.read_bytes()[-8:-4], "little") + 8


@pytest.mark.parametrize("name", ["fqi", "ppo_zone"])
def test_a_checkpoint_is_refused_or_whole(tmp_path, name):
    file = (ROOT / "tests" / "stored" / f"v1_{name}.npz").copy_into(tmp_path)
    whole = ddcm.load_checkpoint(file)
    for found in outcomes(file, lambda: ddcm.load_checkpoint(file), tail=800):
        assert found.made_for == whole.made_for
        jax.tree.map(np.testing.assert_array_equal, found.weights, whole.weights)


def test_a_parquet_table_never_gives_other_numbers(tmp_path):
    skims, file = awkward_tables(0)["skims"], tmp_path / "skims.parquet"
    publish(tmp_path, {file.name: [skims]})

    def minutes():
        table = read_table(file, [])
        table.require(skims.columns)
        return table.numbers("minutes"), table.cells("origin")

    for numbers, zones in outcomes(file, minutes, footer_bytes(file)):
        assert (list(numbers), zones) == (list(skims.minutes), list(skims.origin))


def test_a_parquet_file_from_pandas_gives_no_traceback(tmp_path):
    file = tmp_path / "persons.parquet"
    awkward_tables(0)["persons"].set_index("person").to_parquet(file)
    assert outcomes(file, lambda: len(read_table(file, [])), footer_bytes(file))


def test_trip_records_never_give_other_numbers(tmp_path):
    file = tmp_path / "trips.parquet"
    publish(tmp_path, {file.name: [records()]})

    def read():
        return pd.DataFrame(RecordReader(load_mapping("tlc")).read([file])._asdict()).drop(
            columns="fare"
        )

    whole = read()
    assert all(whole.equals(found) for found in outcomes(file, read, footer_bytes(file)))


def test_an_omx_file_gives_no_traceback(tmp_path):
    """OMX files hold no checksums, so a changed number cannot be noticed."""
    write_omx(file := tmp_path / "skims.omx", {"DIST": MATRICES["DIST"]})

    def read():
        with Matrices([file], [*map(str, ZONES)], load_mapping("mtc")) as matrices:
            return matrices.read(file, "DIST")

    assert all(found.shape == (3, 3) for found in outcomes(file, read))


def test_saved_progress_is_always_refused(tmp_path):
    with suppress(KeyboardInterrupt), ddcm.resumable(tmp_path):
        JournalSection(lambda: "work").keep(0, np.arange(50))
        raise KeyboardInterrupt

    def read():
        with ddcm.resumable(tmp_path):
            return "accepted"

    assert outcomes(next(tmp_path.iterdir()), read) == []
