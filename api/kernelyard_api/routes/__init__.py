"""Each route declares its parameters and response model, and calls one function of `services` or of the store.

A route function's name is its OpenAPI operation id and its `operation` metric label. Its docstring is its public
description.
"""
