# @package _global_
# PPO's step size and entropy bonus.
defaults:
  - override /learner: ppo_zone

task: learn
days: 200
train:
  iterations: 200
evaluate:
  baselines: false
hydra:
  sweeper:
    params:
      learner.step_size: 0.003,0.007,0.015
      learner.entropy: 0.02,0.05
      seed: range(3)
