"""Runs sandboxes as local processes, for development."""
