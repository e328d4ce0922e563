# @package _global_
# TD(λ) with realised and with expected rewards, over λ.
task: learn
region: report14
persons: 32
hydra:
  sweeper:
    params:
      learner: td,td_post
      learner.trace_decay: 0,0.4,0.8,1
      seed: range(3)
