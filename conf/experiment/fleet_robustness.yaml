# @package _global_
# Each policy when demand is higher or later than it was told, and with a smaller fleet.
task: dispatch
days: 16
evaluate:
  upper_bound: false
hydra:
  sweeper:
    params:
      policy: greedy,lookahead,fluid,mpc,learned
      +trial: as_told,higher,later,fewer_cars
