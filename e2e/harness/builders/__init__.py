"""Builds test inputs: notebooks, wheels, Python environments and large outputs."""
