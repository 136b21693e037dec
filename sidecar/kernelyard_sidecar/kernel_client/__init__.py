"""Starts the kernel process, sends it requests, and reads and validates its messages."""
