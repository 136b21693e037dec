"""The commands that use the HTTP API. Docstrings are help text, and parameter names become option names.

Every module is imported at startup, so each imports the SDK lazily.
"""
