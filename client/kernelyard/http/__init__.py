"""HTTP requests, retries and server-sent events."""
