"""Runs Kernelyard on real Postgres, a real Kubernetes API server and real kernels, for tests and benchmarks."""
