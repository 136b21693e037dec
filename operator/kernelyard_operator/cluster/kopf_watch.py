"""Runs Kopf's watches, and passes each event to the CachedClient. No reconciliation runs in Kopf.

Kopf has its own thread and event loop, because on exit it cancels every task of its loop, and session workers must keep
running.
"""

import asyncio
import concurrent.futures
import dataclasses
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import aiohttp
import kopf

from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import Kind, KubeObject
from kernelyard_operator.error_handling import handle_loop_exception
from kernelyard_operator.errors import KubernetesError

log = logging.getLogger(__name__)


async def _load_credentials(**context: Any) -> kopf.ConnectionInfo | None:
    """Sets an expiration, because Kopf otherwise never reads a rotated service account token."""
    credentials = None if "KUBECONFIG" in os.environ else kopf.login_with_service_account(**context)
    credentials = credentials or kopf.login_with_kubeconfig(**context)
    return credentials and dataclasses.replace(credentials, expiration=datetime.now(UTC) + timedelta(minutes=5))


def _is_request_failure(error: BaseException) -> bool:
    """Kopf's exception classes for API and login failures are private, so they are identified by package."""
    return isinstance(error, OSError | aiohttp.ClientError) or type(error).__module__.startswith("kopf.")


def _handle_kopf_loop_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Logs request failures and unclosed-resource notices at debug level.

    Both occur whenever connections close. A persistent failure stops Kopf, and is reported then.
    """
    error = context.get("exception")
    if error is None or _is_request_failure(error):
        log.debug("in Kopf's loop: %s", context["message"], exc_info=error)
    else:
        handle_loop_exception(loop, context)


def _build_event_handler(forward_event: Callable[[KubeObject, bool], object]) -> Any:
    async def on_event(event: kopf.RawEvent, **_: Any) -> None:
        forward_event(dict(event["object"]), event["type"] == "DELETED")

    return on_event


async def run_watches(kube_client: CachedClient, namespaces: list[str]) -> None:
    """Watches `namespaces` until it is cancelled or Kopf fails. It never returns normally."""
    logging.getLogger("kopf").setLevel(logging.ERROR)
    loop = asyncio.get_running_loop()
    settings, registry = kopf.OperatorSettings(), kopf.OperatorRegistry()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    settings.watching.server_timeout = 25
    settings.watching.client_timeout = 35
    settings.watching.connect_timeout = 5

    def forward_event(kind: Kind, obj: KubeObject, is_deleted: bool) -> None:
        with suppress(RuntimeError):  # the operator's loop has closed
            loop.call_soon_threadsafe(kube_client.apply_event, kind, obj, is_deleted)

    for kind in kube_client.watched_kinds:
        kopf.on.event(kind.api_version, kind.plural, registry=registry, id=kind.plural)(
            _build_event_handler(partial(forward_event, kind))
        )
        if kind.selector:
            settings.watching.label_selectors[kind.api_version, kind.plural] = kind.selector

    stop_event = threading.Event()
    exit_future: concurrent.futures.Future[None] = concurrent.futures.Future()
    exit_future.set_running_or_notify_cancel()

    def set_failure(error: Exception) -> None:
        with suppress(concurrent.futures.InvalidStateError):  # the first failure is the cause
            exit_future.set_exception(KubernetesError(0, repr(error)) if _is_request_failure(error) else error)

    @kopf.on.login(registry=registry)
    async def log_in(**context: Any) -> kopf.ConnectionInfo | None:
        try:
            return await _load_credentials(**context)
        except Exception as error:
            # Kopf would keep running without credentials, and without watching.
            set_failure(error)
            raise

    async def run_kopf() -> None:
        asyncio.get_running_loop().set_exception_handler(_handle_kopf_loop_exception)
        main_task = asyncio.current_task()

        @kopf.on.cleanup(registry=registry)
        async def cancel_pending_requests(**_: Any) -> None:
            # Kopf does not cancel its API discovery requests. They would retry on its closed session and log errors.
            for task in asyncio.all_tasks() - {main_task, asyncio.current_task()}:
                task.cancel()

        try:
            await kopf.operator(
                registry=registry, settings=settings, standalone=True, namespaces=namespaces, stop_flag=stop_event
            )
        finally:
            # An executor thread waits for the flag, and the loop cannot close until that thread exits.
            stop_event.set()

    def run_thread() -> None:
        try:
            asyncio.run(run_kopf())
        except Exception as error:
            set_failure(error)
        finally:
            set_failure(KubernetesError(0, "Kopf stopped"))

    threading.Thread(target=run_thread, name="kopf", daemon=True).start()
    try:
        await asyncio.wrap_future(exit_future)
    finally:
        stop_event.set()
