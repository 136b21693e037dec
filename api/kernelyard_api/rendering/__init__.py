"""Converts untrusted outputs to a form that a browser can display safely."""
