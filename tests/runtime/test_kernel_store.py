"""A stored trace serves only the code, the static argument and the shapes that it was made for."""

import numpy as np
import pytest

from ddcm_jax.runtime import kernel_store
from ddcm_jax.runtime.kernel_store import TraceStore, stored_jit


@pytest.fixture
def run(tmp_path, monkeypatch):
    """It runs a kernel as a new process would, and says whether that had to trace it."""

    def in_new_process(power=2, size=3, versions="first"):
        traced = []

        def kernel(static, values):
            traced.append(static)
            return values**static

        monkeypatch.setattr(kernel_store, "STORE", TraceStore(tmp_path, versions))
        found = stored_jit(kernel)(power, np.arange(size))
        np.testing.assert_array_equal(found, np.arange(size) ** power)
        return bool(traced)

    return in_new_process


@pytest.mark.parametrize("change", [{"power": 3}, {"size": 4}, {"versions": "second"}])
def test_only_the_same_kernel_is_recalled(run, change):
    assert [run(), run(), run(**change), run(**change), run()] == [True, False, True, False, False]


def test_a_damaged_file_gives_the_right_result(run, tmp_path):
    run()
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    for place in np.random.default_rng(0).integers(10, len(whole), 10):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        run()
    file.write_bytes(whole[:40])
    assert [run(), run()] == [True, False]


def test_the_oldest_files_make_room(run, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_store, "MAX_FILES", 2)
    for size in range(1, 5):
        run(size=size)
    assert len(list(tmp_path.iterdir())) == 2
    assert not run(size=4)
