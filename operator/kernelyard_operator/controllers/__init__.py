"""The controllers, which run on the leader. Each has one level-triggered reconcile function and a work queue."""
