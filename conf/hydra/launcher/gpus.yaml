# ddcm -m hydra/launcher=gpus gpus=4 ...
# Each worker keeps to one GPU. For two workers on each, add hydra.launcher.n_jobs=8.
defaults:
  - joblib

n_jobs: ${gpus}
batch_size: 1
