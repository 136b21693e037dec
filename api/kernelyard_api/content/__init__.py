"""Writes content of any size as JSON with bounded memory. This code also runs in worker processes."""
