"""Make an environment. Only this module can be imported without Gymnasium."""

from importlib.util import find_spec
from typing import Any

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import checked, one_of, whole_number
from ddcm_jax.day.types import Region
from ddcm_jax.fleet.types import Fleet


def gymnasium_env(
    model: Fleet | Region, *, actions: str = "zone", num_envs: int | None = None
) -> Any:
    """Wrap a fleet or a region's day as a Gymnasium environment. It needs the extra `gymnasium`.

    Args:
        model: A fleet, or a region. Each episode of a region is the day of a random person.
        actions: For a fleet: "zone" for a plan in each minute, or "atomic" for a car in each step.
        num_envs: How many episodes a `VectorEnv` runs side by side. None makes a single `Env`.

    Returns:
        The environment.
    """
    if find_spec("gymnasium") is None:
        raise InputError('gymnasium: install its extra, as in pip install -e ".[gymnasium]"')
    from ddcm_jax.api.gymnasium.adapters import BatchEnv, SingleEnv
    from ddcm_jax.api.gymnasium.tasks import AtomicTask, DayTask, ZoneTask

    kinds = {"zone": ZoneTask, "atomic": AtomicTask}
    kind = kinds[checked("actions", actions, str, one_of("kind", *kinds))]
    task = kind(model) if isinstance(model, Fleet) else DayTask(model)
    return (
        SingleEnv(task)
        if num_envs is None
        else BatchEnv(task, whole_number("num_envs", num_envs, 1, 2**20))
    )
