"""Gymnasium's two interfaces around a `Task`. Both step a batch of episodes in one jitted call."""

from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from jaxtyping import Array, PyTree

from ddcm_jax.api.gymnasium.tasks import Task
from ddcm_jax.core.errors import InputError


class Episodes:
    """Some episodes side by side. One that has ended begins again in its next step."""

    def __init__(self, task: Task, count: int) -> None:
        self.task, self.count, self.params = task, count, jax.device_put(task.params)
        self.carry: PyTree = None
        self._begin = jax.jit(
            lambda key, params: jax.vmap(self._begun, (0, None))(
                jax.random.split(key, count), params
            )
        )
        self._advance = jax.jit(jax.vmap(self._advanced, (0, 0, None)))
        features = jax.eval_shape(self._begin, jax.random.key(0), self.params)[1][0].shape[1:]
        self.observation_space = gymnasium.spaces.Box(0, task.highest, features, np.float32)

    def _shown(
        self, params: PyTree, key: Array, state: PyTree, reward: Array, done: Array
    ) -> PyTree:
        seen = self.task.observe(params, state).astype(jnp.float32), self.task.mask(params, state)
        return (key, state, done), (*seen, reward, done)

    def _begun(self, key: Array, params: PyTree) -> PyTree:
        key, own = jax.random.split(key)
        return self._shown(
            params, key, self.task.reset(own, params), jnp.zeros(()), jnp.array(False)
        )

    def _advanced(self, carry: PyTree, action: Array, params: PyTree) -> PyTree:
        (key, own), (_, state, ended) = jax.random.split(carry[0]), carry
        after, reward, done = self.task.step(own, params, state, action)
        state = jax.tree.map(
            lambda new, old: jnp.where(ended, new, old), self.task.reset(own, params), after
        )
        return self._shown(params, key, state, jnp.where(ended, 0, reward), done & ~ended)

    def _unpacked(self, found: PyTree) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self.carry = found[0]
        observation, self.mask, reward, done = jax.tree.map(np.array, found[1])
        return (
            observation,
            reward.astype(float),
            done,
            {} if self.mask is None else {"action_mask": self.mask.astype(np.int8)},
        )

    def reset(
        self, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        return self._unpacked(self._begin(jax.random.key(random.integers(2**31)), self.params))

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        space = self.task.action_space
        if self.carry is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        is_counted = isinstance(space, gymnasium.spaces.Discrete)
        is_valid = (
            np.isin(actions, np.arange(space.n))
            if isinstance(space, gymnasium.spaces.Discrete)
            else np.isfinite(actions)
        )
        if actions.shape[1:] != space.shape or len(actions) != self.count or not is_valid.all():
            raise InputError(f"action: each episode needs one from {space}")
        return self._unpacked(
            self._advance(
                self.carry, actions.astype(np.int32 if is_counted else np.float32), self.params
            )
        )


class SingleEnv(gymnasium.Env):
    def __init__(self, task: Task) -> None:
        self.episodes = Episodes(task, 1)
        self.observation_space = self.episodes.observation_space
        self.action_space = task.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        observation, *_, info = self.episodes.reset(self.np_random)
        return observation[0], {name: own[0] for name, own in info.items()}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, done, info = self.episodes.step(np.asarray(action)[None])
        return (
            observation[0],
            float(reward[0]),
            bool(done[0]),
            False,
            {name: own[0] for name, own in info.items()},
        )

    def action_masks(self) -> np.ndarray:
        """The allowed actions, under the name that maskable agents look for."""
        return self.episodes.mask[0]


class BatchEnv(VectorEnv):
    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(self, task: Task, count: int) -> None:
        self.episodes, self.num_envs = Episodes(task, count), count
        self.single_observation_space = self.episodes.observation_space
        self.single_action_space = task.action_space
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(task.action_space, count)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        observation, *_, info = self.episodes.reset(self.np_random)
        return observation, self._with_flags(info)

    def step(
        self, actions: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        observation, reward, done, info = self.episodes.step(np.asarray(actions))
        return observation, reward, done, np.zeros_like(done), self._with_flags(info)

    def _with_flags(self, info: dict[str, Any]) -> dict[str, Any]:
        return info | {f"_{name}": np.ones(self.num_envs, bool) for name in info}
