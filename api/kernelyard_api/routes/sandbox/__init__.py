"""Routes that reach a session's sandbox through the relay."""
