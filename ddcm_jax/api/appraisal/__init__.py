"""Scenarios: making them, comparing them, and elasticities."""
