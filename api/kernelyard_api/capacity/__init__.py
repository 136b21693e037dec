"""Bounds the memory, disk space, database connections and event-loop time that large requests use."""
