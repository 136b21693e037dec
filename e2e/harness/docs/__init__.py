"""Reads and runs the code blocks in the manual."""
