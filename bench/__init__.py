"""Weir's benchmarks. See README.md."""
