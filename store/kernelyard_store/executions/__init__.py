"""Submitting, reading, cancelling and erasing executions, with their tool calls and variables."""
