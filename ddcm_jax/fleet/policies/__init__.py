"""Dispatchers: fixed rules, policies from linear programs, and networks."""
