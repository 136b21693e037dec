"""Kernelyard deployments for tests: as local processes, with pod sandboxes, or installed by Helm."""
