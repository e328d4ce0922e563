import gc
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import pytest
from hypothesis import settings

from ddcm_jax import load_region
from tests.command import Command

settings.register_profile("quick", max_examples=8, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
jax.config.update("jax_disable_most_optimizations", True)  # see compiling.py
gc.set_threshold(50_000)  # tracing makes many small objects
# Files that share kernels run in one worker, so that each kernel is traced and compiled once.
GROUPS = {
    "day": (
        "day/exact/test_solver",
        "api/",
        "cli/test_main",
        "cli/test_saving",
        "report/",
        "io/exporters",
        "day/exact/test_continuous",
        "day/exact/test_enumeration",
        "day/test_rules",
    ),
    "learning": ("training/", "engine/"),
    "behaviour": ("day/exact/test_behaviour",),  # which is long, and so must not come last
}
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
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the quick tests, and put the groups first so that the workers finish together."""
    for item in items:
        name = item.nodeid.removeprefix("tests/")
        if name.startswith(QUICK) and not item.get_closest_marker("slow"):
            item.add_marker("quick")
        groups = [group for group, files in GROUPS.items() if name.startswith(files)]
        item.add_marker(pytest.mark.xdist_group(groups[0] if groups else name.partition("::")[0]))
    items.sort(key=lambda item: item.get_closest_marker("xdist_group").args[0] not in GROUPS)


@pytest.fixture(scope="module", autouse=True)
def bounded_memory_maps():
    """Each compiled kernel maps memory, and Linux allows a process about 65,000 maps."""
    yield
    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()


@pytest.fixture(scope="session")
def sf25():
    return load_region("sf25")


@pytest.fixture
def ddcm(tmp_path):
    return lambda *arguments: Command(tmp_path, *arguments).wait()
