"""Benchmarks. They verify each result and print timings, but no timing makes them fail."""
