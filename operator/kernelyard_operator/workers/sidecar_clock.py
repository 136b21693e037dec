"""Estimates a lower bound of the sidecar's monotonic clock, for the `as_of` time of a Permit."""

import time

# An upper bound of the relative difference between two machines' clock rates.
_MAX_DRIFT = 0.001


class SidecarClock:
    def __init__(self, sidecar_time: float) -> None:
        self.synchronize_clock(sidecar_time)

    def synchronize_clock(self, sidecar_time: float) -> None:
        """`sidecar_time` was read before it was sent, so any delay only lowers the estimate."""
        self._sidecar_time, self._received_at = sidecar_time, time.monotonic()

    def estimate_time(self) -> float:
        return self._sidecar_time + (time.monotonic() - self._received_at) * (1 - _MAX_DRIFT)
