"""Helpers of the entry points in `benchmarks`: row definitions, peer libraries, measurement and reports."""
