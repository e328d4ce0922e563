"""The `ddcm` command: its settings, its run folders and its tasks."""
