"""Routes for sessions, their lifetimes and their event streams."""
