"""Sends HTTP requests to one workspace, and retries transient failures."""

import io
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import uuid4

import msgspec

# Lazy, because aiohttp is slow to import and a command with a usage error never needs it.
lazy import aiohttp
lazy from yarl import URL

from kernelyard.errors import ApiError, KernelyardError, Unreachable
from kernelyard.http.connection_settings import get_proxy_url, resolve_setting, resolve_token, resolve_url
from kernelyard.http.encoding import encode_json_body, quote_segment
from kernelyard.http.retries import Backoff
from kernelyard.models import Page

# The retry timeout of a request that is not idempotent.
NO_RETRY = 0
_DEFAULT_RETRY_TIMEOUT_SECONDS = 3
_CONNECT_TIMEOUT_SECONDS = 5
_READ_TIMEOUT_SECONDS = 30
_MAX_UNCHUNKED_BODY_BYTES = 1 << 20
_MAX_PAGE_SIZE = 1000


def generate_idempotency_key() -> str:
    return uuid4().hex


async def _read_problem(response: aiohttp.ClientResponse) -> dict[str, Any]:
    """Returns {} unless the body is a problem document, so that the status alone decides whether to retry."""
    if response.content_type == "application/problem+json":
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(await response.read(), type=dict[str, Any])
    return {}


class Transport:
    """Every `path` is relative to the workspace's URL and is already percent-encoded."""

    def __init__(self, url: str | None, token: str | None, workspace: str | None, outage_timeout: float) -> None:
        self.url = resolve_url(url)
        self.workspace = resolve_setting(workspace, "KERNELYARD_WORKSPACE")
        self.workspace_url = f"{self.url}/v1/workspaces/{quote_segment(self.workspace)}"
        # The retry timeout of requests about work that the API has already accepted.
        self.outage_timeout = outage_timeout
        self._token = resolve_token(token)
        self._session: aiohttp.ClientSession | None = None

    @property
    def session(self) -> aiohttp.ClientSession:
        """Created on first use, because it needs a running event loop."""
        if self._session is None:
            self._session = aiohttp.ClientSession(
                headers={"Authorization": f"Bearer {self._token}"},
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                proxy=get_proxy_url(self.url),
            )
        return self._session

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
            self._session = None

    @asynccontextmanager
    async def open_response(
        self, method: str, path: str, *, query: Mapping[str, Any] | None = None, **aiohttp_options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends the request once, and yields the response before its body is read."""
        query = {name: str(value) for name, value in (query or {}).items() if value is not None}
        read_timeout = _READ_TIMEOUT_SECONDS + float(query.get("wait", 0))
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_SECONDS, sock_read=read_timeout)
        url = URL(self.workspace_url + path, encoded=True).with_query(query)
        try:
            async with self.session.request(method, url, timeout=timeout, **aiohttp_options) as response:
                if response.status >= 400:
                    raise ApiError(response.status, await _read_problem(response))
                yield response
        except aiohttp.ClientError as error:
            raise Unreachable(
                f"Cannot reach the API at {self.url}. Check the URL, and that the API is running. "
                f"({str(error) or 'Timed out'})"
            ) from error

    async def request_bytes(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        *,
        retry_timeout: float = _DEFAULT_RETRY_TIMEOUT_SECONDS,
        **options: Any,
    ) -> bytes:
        """Returns the response body. Retries transient failures for `retry_timeout` seconds."""
        backoff = Backoff(retry_timeout)
        while True:
            # aiohttp writes a file object in chunks, so a large body does not block the event loop.
            data = io.BytesIO(body) if len(body) > _MAX_UNCHUNKED_BODY_BYTES else body or None
            try:
                async with self.open_response(method, path, data=data, **options) as response:
                    return await response.read()
            except KernelyardError as error:
                await backoff.sleep_or_raise(error)

    def decode_reply[Model](self, content: bytes, model_type: type[Model]) -> Model:
        try:
            return msgspec.json.decode(content or b"null", type=model_type)
        except msgspec.DecodeError as error:
            raise KernelyardError(f"The reply from {self.url} is not a valid Kernelyard API reply: {error}") from error

    async def request_model[Model](
        self,
        method: str,
        path: str,
        model_type: type[Model],
        body: Mapping[str, Any] | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        retry_timeout: float = _DEFAULT_RETRY_TIMEOUT_SECONDS,
    ) -> Model:
        """Sends `body` as JSON, and decodes the reply as `model_type`."""
        headers = {} if body is None else {"Content-Type": "application/json"}
        if idempotency_key:
            if not idempotency_key.isprintable():
                raise KernelyardError("The request was not sent: the idempotency key contains a control character.")
            headers["Idempotency-Key"] = idempotency_key
        encoded_body = b"" if body is None else encode_json_body(body)
        content = await self.request_bytes(
            method, path, encoded_body, retry_timeout=retry_timeout, query=query, headers=headers
        )
        return self.decode_reply(content, model_type)

    async def create_model[Model](
        self, path: str, model_type: type[Model], body: Mapping[str, Any], *, method: str = "POST"
    ) -> Model:
        """Sends a request under a new idempotency key, so that a retry cannot create a duplicate."""
        return await self.request_model(method, path, model_type, body, idempotency_key=generate_idempotency_key())

    async def list_models[Model](
        self, path: str, model_type: type[Model], limit: int | None = None, filters: Mapping[str, Any] | None = None
    ) -> list[Model]:
        """Requests pages until it has `limit` items or the list ends."""
        items: list[Model] = []
        cursor = None
        while True:
            page_size = min(_MAX_PAGE_SIZE, limit - len(items)) if limit else _MAX_PAGE_SIZE
            query = {**(filters or {}), "cursor": cursor, "limit": page_size}
            page = await self.request_model("GET", path, Page[model_type], query=query)  # type: ignore[valid-type]
            items += page.items
            if (cursor := page.next) is None or len(items) == limit:
                return items
