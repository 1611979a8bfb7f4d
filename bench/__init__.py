"""Benchmarks beside Stan and NumPyro. See docs/performance.md."""
