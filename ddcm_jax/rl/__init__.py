"""Learners, written against the environment protocol alone."""
