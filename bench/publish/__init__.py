"""Writes a saved run into docs/performance.md and its chart."""
