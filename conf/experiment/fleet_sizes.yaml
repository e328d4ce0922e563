# @package _global_
# Requests served by each fixed rule, over the size of the fleet.
task: dispatch
days: 200
hydra:
  sweeper:
    params:
      policy: greedy,lookahead,fluid
      cars: 600,800,1000,1200
