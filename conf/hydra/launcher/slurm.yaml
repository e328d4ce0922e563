# ddcm -m hydra/launcher=slurm hydra.launcher.partition=NAME ...
defaults:
  - submitit_slurm

gpus_per_node: 1
cpus_per_task: 8
mem_gb: 32
timeout_min: 240
array_parallelism: 32
# A job that runs out of time is queued again, and goes on from its saved progress.
max_num_timeout: 5
