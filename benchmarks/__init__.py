"""Ratios measured within one run. Run one with `python -m benchmarks.NAME`."""
