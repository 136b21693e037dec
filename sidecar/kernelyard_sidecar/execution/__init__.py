"""Queues, runs, interrupts and ends executions."""
