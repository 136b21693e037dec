"""Restricts which browser origins may call the API."""

from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from kernelyard_api.errors.problems import build_problem_response


class _WebSocketOriginMiddleware:
    """Checks the Origin header of WebSocket handshakes, to which browsers do not apply CORS."""

    def __init__(self, app: ASGIApp, allowed_origins: list[str]) -> None:
        self._app, self._allowed_origins = app, allowed_origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "websocket" and (origin := (headers := Headers(scope=scope)).get("origin")):
            is_same_origin = origin.partition("://")[2] == headers.get("host")
            if not is_same_origin and origin not in self._allowed_origins:
                app = build_problem_response(
                    403, "OriginNotAllowed", "The request's Origin header is not in KERNELYARD_ALLOWED_ORIGINS."
                )
        await app(scope, receive, send)


def install_origin_checks(app: FastAPI, allowed_origins: list[str]) -> None:
    app.add_middleware(_WebSocketOriginMiddleware, allowed_origins=allowed_origins)
    if allowed_origins:
        exposed_headers = ["Content-Disposition", "ETag", "Retry-After"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=exposed_headers,
        )
