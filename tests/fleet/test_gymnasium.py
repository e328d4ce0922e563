"""The adapters against Gymnasium's own checker, and against the models."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import ddcm_jax as ddcm
from tests.compiling import slow
from tests.fleets import fleet_tables


def made(kind, **settings):
    if kind == "day":
        return ddcm.gymnasium_env(ddcm.load_region("sf25", persons=4), **settings)
    return ddcm.gymnasium_env(ddcm.load_fleet(fleet_tables(0)), actions=kind, **settings)


@pytest.mark.parametrize("kind", ["zone", slow("atomic"), slow("day")])
def test_it_passes_the_checker_and_its_episodes_end(kind):
    check_env(env := made(kind), skip_render_check=True)
    (_, info), done, steps = env.reset(seed=1), False, 0
    while not done:
        observation, reward, done, _, info = env.step(
            env.action_space.sample(info.get("action_mask"))
        )
        assert observation in env.observation_space
        assert np.isfinite(reward)
        assert (steps := steps + 1) < 400
    assert steps == 24 if kind == "zone" else steps > 3


def test_a_vector_of_days_earns_what_the_same_plan_does_in_dispatch_and_starts_again():
    env = made("zone", num_envs=256)
    first, _ = env.reset(seed=0)
    steps = [env.step(np.zeros(env.action_space.shape)) for _ in range(25)]
    assert [own[2].all() for own in steps] == [False] * 23 + [True, False]
    np.testing.assert_array_equal(steps[-1][0][:, :4], first[:, :4])
    earned = sum(own[1] for own in steps)
    plan = ddcm.ZonePlan(1, np.exp(5 * (np.eye(3) - 1))[..., None])
    played = ddcm.dispatch(ddcm.load_fleet(fleet_tables(0)), lambda *_: plan, days=256)
    assert earned.mean() == pytest.approx(played.days.reward.mean(), abs=earned.std() * 6 / 16)
    with pytest.raises(ddcm.InputError, match="action: each episode needs one from"):
        env.step(np.zeros(3))
