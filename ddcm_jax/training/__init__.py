"""The learners by name, the driver that trains them, their checkpoints and their evaluation."""
