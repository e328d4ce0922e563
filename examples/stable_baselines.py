"""Train Stable-Baselines3's PPO to dispatch a small fleet, whose riders all leave one zone."""

import pandas as pd
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import ddcm_jax as ddcm

pairs = pd.MultiIndex.from_product([["town", "port"]] * 2, names=["origin", "destination"])
demand = pd.DataFrame({"rate": [0, 1, 0, 0]}, pairs).assign(from_minute=0, to_minute=40, minutes=2)
cars = pd.DataFrame({"zone": ["town", "port"], "cars": [6, 0]})
env = Monitor(ddcm.gymnasium_env(ddcm.load_fleet({"demand": demand, "fleet": cars}, patience=1)))

agent = PPO("MlpPolicy", env, n_steps=512, seed=0, device="cpu")
print(f"Before: {evaluate_policy(agent, env, 20)[0]:.1f} riders a day, of about 40")
agent.learn(15_000)
print(f"After: {evaluate_policy(agent, env, 20)[0]:.1f}")
