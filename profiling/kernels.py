"""Each public kernel under `jit`, on a small and a large input."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

import ddcm_jax as ddcm
from ddcm_jax.training.presets.day import Fqi, PpoDay, TdPost
from profiling.fleet import synthetic_fleet
from profiling.measure import Row, in_new_process, matmul_rate, median_seconds, seconds_of

# A city's zones, a fleet's zones, and the states in a batch.
SIZES = {"small": (12, 5, 64), "large": (200, 30, 2_048)}
# The function, its arguments, and how many states, episodes or persons a call handles.
Kernels = dict[str, tuple[Callable[..., Any], tuple[Any, ...], int]]


def day_kernels(zones: int, batch: int, seed: int) -> Kernels:
    region = ddcm.load_region(ddcm.synthetic_city(zones, batch, seed=seed), step_minutes=15)
    model, rows, key = ddcm.day_model(region), jnp.arange(batch), jax.random.key(seed)
    start = jax.vmap(ddcm.initial_state, (None, 0))
    states = start(model, rows).replace(step=24 + rows % 48)
    actions = ddcm.Action(rows % 2 == 0, rows % 4, rows % zones, 1 + rows % 4)
    acted, each = (model, states, actions), partial(jax.vmap, in_axes=(None, 0, 0))
    safe = ddcm.safe_model(model)
    steps = region.clock.steps
    items = region.persons.agenda.zone.shape[1]
    who = jnp.flatnonzero(safe.feasible)[: 1 + batch // 512]
    network = ddcm.NeuralValue(64)
    env = ddcm.SafeDayEnv()

    def episodes(weights: Any, safe: Any, keys: jax.Array) -> Any:
        policy = ddcm.logit_policy(env, network(weights, safe, who[0]), safe, who[0])
        return jax.vmap(lambda key: ddcm.run_episode(key, env, policy, safe, who[0], steps).reward)(
            keys
        )

    def learner(settings: Any, *of: Any) -> tuple[Callable[..., Any], tuple[Any, ...], int]:
        algorithm = settings.algorithm(items, steps)
        state = algorithm.init(algorithm.value.init(*of), safe, who)
        days = getattr(settings, "days_each", settings.round_episodes)
        return algorithm.step, (key, state, safe, who), len(who) * days

    keys = jax.random.split(key, batch // 8)
    return {
        "day_model": (ddcm.day_model, (region.replace(host=None),), batch),
        "safe_model": (ddcm.safe_model, (model,), batch),
        "initial_state": (start, (model, rows), batch),
        "action_mask": (jax.vmap(ddcm.action_mask, (None, 0)), (model, states), batch),
        "transition": (each(ddcm.transition), acted, batch),
        "utility": (each(ddcm.utility), acted, batch),
        "DayEnv.step": (each(lambda m, s, a: ddcm.DayEnv().step(key, s, a, m)), acted, batch),
        "SafeDayEnv.step": (
            each(lambda m, s, a: env.step(key, s, a, m)),
            (safe, *acted[1:]),
            batch,
        ),
        "run_episode, logit_policy": (episodes, (network.init(key, safe), safe, keys), len(keys)),
        "TDLambda.step": learner(TdPost(), model.rules),
        "FittedIteration.step": learner(Fqi(), model.rules),
        "PPO.step": learner(PpoDay(), key, safe),
    }


def fleet_kernels(zones: int, batch: int, seed: int) -> Kernels:
    fleet = jax.device_put(ddcm.load_fleet(synthetic_fleet(zones, 100 * zones, 2, seed)))
    keys, pair = jax.random.split(jax.random.key(seed), batch), jnp.arange(batch) % zones
    state, env = ddcm.first_minute(keys, fleet), ddcm.FleetEnv()
    actions = ddcm.atomic_action(state, pair, pair)
    states = jax.vmap(env.reset, (0, None))(keys, fleet)[0]
    step = jax.vmap(env.step, (0, 0, 0, None))
    return {
        "first_minute": (ddcm.first_minute, (keys, fleet), batch),
        "atomic_action": (ddcm.atomic_action, (state, pair, pair), batch),
        "apply_actions": (ddcm.apply_actions, (fleet, state, actions), batch),
        "next_minute": (ddcm.next_minute, (keys, fleet, state), batch),
        "FleetEnv.step": (step, (keys, states, (pair, pair), fleet), batch),
    }


def _measured(
    function: Callable[..., Any], arguments: tuple[Any, ...], count: int
) -> dict[str, str]:
    arguments, compiled = jax.device_put(arguments), []
    jax.clear_caches()
    compiling = seconds_of(lambda: compiled.append(jax.jit(function).lower(*arguments).compile()))
    kernel = compiled[0]
    seconds = median_seconds(lambda: jax.block_until_ready(kernel(*arguments)), 0.5)
    memory = kernel.memory_analysis()
    # XLA counts a loop's operations once, however often it runs.
    share = kernel.cost_analysis().get("flops", 0) / seconds / matmul_rate()
    return {
        "batch": f"{count:,}",
        "per second": f"{count / seconds:,.0f}",
        "compile s": f"{compiling:.1f}",
        "MB": f"{(memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6:,.1f}",
        "of matmul rate": "" if " while(" in kernel.as_text() else f"{share:.1%}",
    }


def _table(size: str, seed: int) -> list[Row]:
    zones, fleet_zones, batch = SIZES[size]
    kernels = day_kernels(zones, batch, seed) | fleet_kernels(fleet_zones, batch, seed)
    return [
        ({"kernel": name, "input": size} | _measured(*own), []) for name, own in kernels.items()
    ]


def rows(sizes: list[str], seed: int) -> Iterator[Row]:
    for size in sizes:
        yield from in_new_process(_table, size, seed)
