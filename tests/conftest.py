import jax
import pytest
from hypothesis import settings

import ddcm_jax as ddcm

settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def sf25():
    return ddcm.load_region("sf25")


@pytest.fixture(scope="session")
def sf25_days(sf25):
    return ddcm.simulate(sf25, days=2, seed=11)


@pytest.fixture(scope="module")
def quick_compilation():
    """For modules of tiny problems, whose time is nearly all XLA's optimiser."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()
