"""Polls for a condition."""

import time


def wait_until(predicate, timeout_seconds=30, description=None):
    """Calls `predicate` until it returns a true value, and returns that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, (
            f"Timed out after {timeout_seconds} s while waiting for {description or predicate.__code__}"
        )
        time.sleep(0.05)
    return result
