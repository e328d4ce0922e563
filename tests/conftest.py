import gc
import os
from tempfile import TemporaryDirectory

import jax
import pytest
from hypothesis import settings

from ddcm_jax import load_region, simulate
from tests.command import Command

settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
jax.config.update("jax_disable_most_optimizations", True)  # see compiling.py
gc.set_threshold(50_000)  # tracing makes many small objects
SLOWEST = ("engine/", "training/test_day", "cli/test_main", "test_docs", "api/test_estimation")
# One check of each part against an independent answer, in about a minute.
QUICK = (
    "rl/test_returns",
    "day/test_dynamics",
    "day/exact/test_reference_values",
    "fleet/test_dynamics",
    "io/test_reading",
    "io/test_skims",
)


def pytest_configure(config):
    """The workers start after this, and so share one new cache of compiled kernels."""
    if not hasattr(config, "workerinput"):
        config.add_cleanup((folder := TemporaryDirectory()).cleanup)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", folder.name)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the quick tests, and put the slowest files first so that the workers finish together."""
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(QUICK):
            item.add_marker("quick")
    items.sort(key=lambda item: not item.nodeid.removeprefix("tests/").startswith(SLOWEST))


@pytest.fixture(scope="session")
def sf25():
    return load_region("sf25")


@pytest.fixture(scope="session")
def sf25_days(sf25):
    return simulate(sf25, days=2, seed=11)


@pytest.fixture
def ddcm(tmp_path):
    return lambda *arguments: Command(tmp_path, *arguments).wait()
