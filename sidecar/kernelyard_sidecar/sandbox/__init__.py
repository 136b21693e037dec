"""The sandbox's processes, Python environment and environment variables."""
