"""Converts outputs to protocol records, and buffers records and notices for the worker."""
