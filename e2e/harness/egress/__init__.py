"""The client and the servers of the egress tests."""
