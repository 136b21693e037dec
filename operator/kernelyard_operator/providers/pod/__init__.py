"""Runs sandboxes as Kubernetes pods."""
