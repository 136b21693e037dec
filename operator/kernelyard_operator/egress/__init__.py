"""Restricts the network access of sandboxes: NetworkPolicies, the enforcement probe, and the proxy's rules."""
