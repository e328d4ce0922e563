"""Regions and fleets from the files that modellers have."""
