"""Benchmarks. Run them from the checkout, as docs/performance.md shows."""
