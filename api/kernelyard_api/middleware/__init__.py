"""ASGI middleware and exception handlers that apply to every route."""
