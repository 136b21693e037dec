"""The errors that Kubernetes requests and providers raise."""


class KubernetesError(Exception):
    """A request to the Kubernetes API failed. `status` is the HTTP status, or 0 if there was no response."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ProviderError(Exception):
    """A provider operation failed. `reason` and `message` are shown in the session's or profile's status."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason, self.message = reason, message


class TransientProviderError(ProviderError):
    """The operation can succeed later. The caller reports the cause, and retries until the deadline."""


class PermanentProviderError(ProviderError):
    """A retry cannot succeed. The caller fails the generation, or rejects the profile."""
