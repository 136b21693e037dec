"""A workspace's variables: named JSON values with a version history, set by hand or captured from a kernel."""
