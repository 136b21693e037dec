"""Request count and latency metrics. They are served on a separate port, which the Ingress does not expose."""

import time
from functools import cache

from prometheus_client import Counter, Histogram, start_http_server
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernelyard_api.settings import ApiSettings

_REQUEST_COUNTER = Counter("kernelyard_api_requests", "Requests, by OpenAPI operation.", ["operation", "status"])
_LATENCY_HISTOGRAM = Histogram(
    "kernelyard_api_request_seconds",
    "Seconds until the response started, including any requested wait.",
    ["operation"],
    buckets=(0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30),
)


def start_metrics_server(settings: ApiSettings) -> None:
    if settings.api_metrics_port is not None:
        start_http_server(settings.api_metrics_port, settings.api_host)


@cache
def _get_labelled_metrics(operation: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUEST_COUNTER.labels(operation, status), _LATENCY_HISTOGRAM.labels(operation)


def _record_request(scope: Scope, status: int, started_at: float) -> None:
    # The label is the route's name. The client controls the path and the method, so their cardinality is unbounded.
    counter, histogram = _get_labelled_metrics(getattr(scope.get("route"), "name", "unmatched"), status)
    counter.inc()
    histogram.observe(time.perf_counter() - started_at)


class MetricsMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started_at = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                _record_request(scope, message["status"], started_at)
            await send(message)

        return await self._app(scope, receive, send_and_record)
