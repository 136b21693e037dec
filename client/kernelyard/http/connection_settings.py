"""Reads and validates the API's URL, the token and the workspace."""

import os
from contextlib import suppress
from urllib.parse import urlsplit
lazy from urllib.request import getproxies, proxy_bypass

from kernelyard.errors import KernelyardError


def resolve_setting(argument: str | None, variable_name: str) -> str:
    """Returns `argument`, or the environment variable if `argument` is empty."""
    if value := argument or os.environ.get(variable_name):
        return value.strip()
    raise KernelyardError(
        f"{variable_name} is not set. Ask your administrator for its value, or start a local stack with "
        "`kernelyard dev`."
    )


def resolve_url(argument: str | None) -> str:
    url = resolve_setting(argument, "KERNELYARD_URL")
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc:
            return url.rstrip("/")
    # The message omits the URL, which may contain a password.
    raise KernelyardError(
        "The API's URL (KERNELYARD_URL) must have the form http[s]://HOST[:PORT], with no user name or password."
    )


def resolve_token(argument: str | None) -> str:
    token = resolve_setting(argument, "KERNELYARD_TOKEN")
    if not (token.isascii() and token.isprintable()):
        raise KernelyardError(
            "The token (KERNELYARD_TOKEN) contains a line break or another character that is not printable ASCII. "
            "Copy it again."
        )
    return token


def get_proxy_url(url: str) -> str | None:
    """Replaces aiohttp's `trust_env`, which also reads ~/.netrc and then rejects the Authorization header."""
    parts = urlsplit(url)
    return None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
