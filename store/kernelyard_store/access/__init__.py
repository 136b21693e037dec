"""Tokens, sign-ins, suspensions, rate limits and the audit log."""
