"""One module per task: a configuration in, files and a summary out."""

from ddcm_jax.io.output import Content

type TaskOutput = tuple[dict[str, Content], str]  # the files by name, and the summary to print
