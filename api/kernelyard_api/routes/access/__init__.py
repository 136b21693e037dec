"""Routes for tokens, sharing and the audit log."""
