"""Reads, watches and writes Kubernetes objects."""
