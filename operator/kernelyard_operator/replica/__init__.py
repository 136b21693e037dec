"""What every replica runs: its lease, its HTTP server and the relay."""
