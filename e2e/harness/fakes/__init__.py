"""Fakes for what tests cannot run: the Daytona service, Kubernetes plugins, and a kernel that violates the protocol."""
