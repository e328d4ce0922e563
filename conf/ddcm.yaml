# Types and default values are in ddcm_jax/cli/config.py.
# This file is not called config.yaml, because it would hide a user's file of that name.
defaults:
  - schema
  - learner: neural
  - _self_
  - experiment: null
  - override hydra/help: ddcm
  - override hydra/job_logging: none

hydra:
  job:
    name: ddcm
    chdir: false
  # The task saves the configuration with its results, so a failed run overwrites nothing.
  output_subdir: null
  run:
    dir: runs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: runs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
    subdir: ${hydra.job.num}
