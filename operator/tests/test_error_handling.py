"""Internal errors in event-loop callbacks and cache listeners."""

import asyncio
import gc

from prometheus_client import REGISTRY

from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import SESSIONS
from kernelyard_operator.error_handling import handle_loop_exception, is_internal_error
from kernelyard_operator.errors import KubernetesError
from kernelyard_store.errors import DatabaseUnavailableError, StatementError


def get_error_count(component):
    return REGISTRY.get_sample_value("kernelyard_internal_errors_total", {"component": component})


def raise_error(*arguments):
    raise ZeroDivisionError("injected error")


async def test_loop_handler_reports_callback_and_task_errors_but_not_outages(caplog):
    async def fail_task(error):
        raise error

    loop, count_before = asyncio.get_running_loop(), get_error_count("event_loop")
    gc.collect()
    loop.set_exception_handler(handle_loop_exception)
    loop.call_soon(raise_error)
    await asyncio.wait([loop.create_task(fail_task(error)) for error in (KeyError(), DatabaseUnavailableError())])
    gc.collect()

    assert get_error_count("event_loop") == count_before + 2
    reported_types = [record.exc_info[0] for record in caplog.records if record.getMessage() == "internal error"]
    assert reported_types == [ZeroDivisionError, KeyError]


def test_exception_group_is_internal_if_any_member_is():
    outages = [DatabaseUnavailableError(), ExceptionGroup("nested", [KubernetesError(0, "timeout")])]
    assert not is_internal_error(ExceptionGroup("outer", outages))
    assert is_internal_error(ExceptionGroup("outer", [*outages, StatementError()]))


def test_failing_cache_listener_does_not_block_the_others():
    kube_client, received, count_before = CachedClient(None), [], get_error_count("controller")
    kube_client.add_listener(SESSIONS, raise_error)
    kube_client.add_listener(SESSIONS, lambda obj, is_deleted: received.append(obj))
    resource = SESSIONS.build_object("team", "s", {"resourceVersion": "1"})
    kube_client.apply_event(SESSIONS, resource)
    assert (received, get_error_count("controller")) == ([resource], count_before + 1)
