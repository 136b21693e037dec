"""The operator: workers on every replica, and controllers on the leader."""
