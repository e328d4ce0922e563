"""Identities of TD(λ)."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddcm_jax.rl.returns import harmonic_step_size, td_errors, traced_errors

STEPS = 9


def episode(seed, discount):
    random = np.random.default_rng(seed)
    discounts = np.append(np.full(STEPS - 1, discount), 0)
    return (
        random.normal(size=STEPS),
        discounts,
        random.normal(size=(STEPS, 4)),
        random.normal(size=4),
    )


@given(seed=st.integers(0, 999), discount=st.floats(0.1, 1), decay=st.floats(0, 1))
def test_the_update_is_that_of_eligibility_traces(seed, discount, decay):
    reward, discounts, features, weights = episode(seed, discount)
    value = np.append(features @ weights, 0)
    trace, update = np.zeros(4), np.zeros(4)
    for t in range(STEPS):
        trace = discount * decay * trace + features[t]
        update += (reward[t] + discounts[t] * value[t + 1] - value[t]) * trace
    traced = jax.jit(traced_errors)(td_errors(reward, discounts, value[:-1]), discounts, decay)
    np.testing.assert_allclose(traced @ features, update, atol=1e-4)


@given(seed=st.integers(0, 999), discount=st.floats(0.1, 1))
def test_a_trace_that_never_decays_gives_monte_carlo(seed, discount):
    reward, discounts, features, weights = episode(seed, discount)
    value = features @ weights
    returns = [reward[t:] @ discount ** np.arange(STEPS - t) for t in range(STEPS)]
    traced = jax.jit(traced_errors)(td_errors(reward, discounts, value), discounts, 1.0)
    np.testing.assert_allclose(value + traced, returns, atol=1e-4)


def test_the_step_size_can_take_the_form_without_a_first_step():
    a, b, n = 20.0, 0.7, np.arange(1, 50)
    assert harmonic_step_size(n, a ** (1 - b), a, b) == pytest.approx(
        a / (a + n - 1) ** b, rel=1e-5
    )
