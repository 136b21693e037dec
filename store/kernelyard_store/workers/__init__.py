"""The leases of operator replicas, and the fenced writes of their session workers."""
