"""Periodic controllers: deadlines, retention, restore detection, warning events and metrics."""
