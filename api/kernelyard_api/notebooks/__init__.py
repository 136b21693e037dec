"""Validates, imports, exports and serializes notebooks. This code also runs in worker processes."""
