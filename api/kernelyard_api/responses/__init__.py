"""Streamed HTTP responses, which keep memory bounded for large bodies and slow clients."""
