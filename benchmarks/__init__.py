"""Benchmarks against peers, run side by side. See docs/benchmarks.md."""
