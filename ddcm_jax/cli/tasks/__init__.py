"""One module per task: a configuration in, files and a summary out."""
