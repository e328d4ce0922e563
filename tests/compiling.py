"""Tiny problems spend nearly all their time in XLA's optimiser. Long loops need it."""

from contextlib import contextmanager

import jax
import pytest


@contextmanager
def optimiser(*, on):
    """It holds for what is compiled within, also when that is called later."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", not on)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)
