"""Notebooks, with their blocks, revisions, proposals and runs."""
