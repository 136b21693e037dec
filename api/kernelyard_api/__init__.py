"""The HTTP API. It authenticates requests, reads and writes rows through the store, and waits for notifications."""
