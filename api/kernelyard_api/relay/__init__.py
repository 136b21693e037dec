"""Runs file, package, terminal and kernel operations in a sandbox, through the operator's relay."""
