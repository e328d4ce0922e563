"""The ride-hailing model. Arrays that differ by day have the days on their last axis."""
