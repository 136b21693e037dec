"""Logging and asyncio helpers that the API and the operator share."""
