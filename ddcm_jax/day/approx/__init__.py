"""Approximate values of a day, and the days that they lead to."""
