"""Wraps the Daytona SDK's client, and translates its errors to provider errors."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Self

from daytona import AsyncDaytona, AsyncDaytonaV2Client, DaytonaConfig, v2
from pydantic import SecretStr

from kernelyard_operator.errors import PermanentProviderError, ProviderError, TransientProviderError

_REQUEST_TIMEOUT_SECONDS = 15
_STOP_TIMEOUT_SECONDS = 1
_MAX_BACKOFF_SECONDS = 30
# HTTP statuses for which a retry of the same request cannot succeed.
_REJECTION_STATUSES = (400, 401, 402, 403, 413, 422)


class DaytonaClient:
    def __init__(self, sdk: AsyncDaytonaV2Client) -> None:
        self.sdk = sdk
        self._rate_limited_until = 0.0

    @classmethod
    @asynccontextmanager
    async def open(cls, api_key: SecretStr) -> AsyncIterator[Self]:
        # The event stream has no process events, so sandboxes must be polled anyway.
        events = v2.SandboxEventsConfig(enabled=False)
        config = DaytonaConfig(
            api_key=api_key.get_secret_value(), request_timeout=_REQUEST_TIMEOUT_SECONDS, events=events
        )
        async with AsyncDaytona(config) as root:
            yield cls(root.v2)

    @contextmanager
    def translate_errors(self, is_rejection_permanent: bool = False) -> Iterator[None]:
        """Raises TransientProviderError for an SDK error, or at once while a rate limit is in effect.

        With `is_rejection_permanent`, a rejected request raises PermanentProviderError. Do not set it for a running
        sandbox, because a revoked API key must not stop its kernel.
        """
        if time.monotonic() < self._rate_limited_until:
            raise _build_rate_limit_error()
        try:
            yield
        except v2.DaytonaError as error:
            raise self._translate_error(error, is_rejection_permanent) from None

    def _translate_error(self, error: v2.DaytonaError, is_rejection_permanent: bool) -> ProviderError:
        if isinstance(error, v2.LimitExceededError | v2.ProjectBudgetExceededError):
            return TransientProviderError(
                "QuotaExceeded", f"The Daytona account has reached a quota or budget: {error.message}"
            )
        if isinstance(error, v2.RateLimitError):
            self._rate_limited_until = time.monotonic() + min(error.retry_after_seconds or 1, _MAX_BACKOFF_SECONDS)
            return _build_rate_limit_error()
        error_type = PermanentProviderError if is_rejection_permanent else TransientProviderError
        if isinstance(error, v2.AuthenticationError):
            return error_type("ProviderRefused", "Daytona rejected the API key. Replace it, and restart the operator.")
        if error.status_code in _REJECTION_STATUSES:
            return error_type("ProviderRefused", f"Daytona rejected the request: {error.message}")
        return TransientProviderError("ProviderUnavailable", f"A request to Daytona failed: {error.message}")

    async def find_sandbox(self, remote_id: str) -> v2.AsyncSandbox | None:
        """Returns None if the sandbox does not exist or is destroyed."""
        try:
            remote = await self.sdk.get(remote_id)
        except v2.NotFoundError:
            return None
        return None if remote.state == "destroyed" else remote

    async def delete_sandbox(self, remote_id: str) -> bool:
        """Starts or continues the sandbox's deletion, with a short timeout. Returns whether it is deleted."""
        if (remote := await self.find_sandbox(remote_id)) is None:
            return True
        with suppress(v2.RequestTimeoutError, v2.SandboxTerminalStateError):
            # Deletion discards unwritten data, so a sandbox that has a volume is stopped first.
            if remote.persistent and remote.state == "started":
                await remote.stop(timeout=_STOP_TIMEOUT_SECONDS)
            if remote.state not in ("stopping", "destroying"):
                await remote.delete(timeout=_STOP_TIMEOUT_SECONDS)
                return True
        return False


def _build_rate_limit_error() -> TransientProviderError:
    return TransientProviderError("RateLimited", "Daytona's API rate limit was exceeded. The request will be retried.")
