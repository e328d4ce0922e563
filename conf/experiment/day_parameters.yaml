# @package _global_
# How a region's trips respond to the taste for driving and to cost.
task: simulate
hydra:
  sweeper:
    params:
      ++set.all.car.constant: -4,-3,-2
      ++set.all.cost: -0.1,-0.2,-0.4
      seed: range(3)
