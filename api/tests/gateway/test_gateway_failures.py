"""The kernel gateway during reconnects, API crashes, internal errors and database outages."""

import pytest
from gateway_helpers import WAIT_FOR_FILE_CODE
from websockets.exceptions import ConnectionClosed

from harness.deployments.deployment import make_unique_name
from harness.injected_errors import count_logged_errors, inject_sql_error
from harness.polling import wait_until
from harness.tcp_proxy import TcpProxy


def test_a_reconnect_to_another_replica_finishes_the_running_cell(deployment, kernel, open_connection):
    with deployment.run_api_replica() as replica:
        first = open_connection(kernel, "same", url=replica.url)
        running, queued = (
            first.send_request("execute_request", code=code) for code in (WAIT_FOR_FILE_CODE.format("go"), "print(2)")
        )
        first.receive_until(lambda: first.get_stream_text(running))
        wait_until(lambda: deployment.client.list_executions(kernel["session"])[0].phase == "Queued")
        replica.process.kill()
    deployment.client.files.write(kernel["session"], "go", "")
    second = open_connection(kernel, "same")
    assert [second.wait_for_reply(request)["status"] for request in (running, queued)] == ["ok", "ok"]
    assert second.get_contents(running, "clear_output") == [{"wait": False}]
    assert (second.get_stream_text(running), second.get_stream_text(queued)) == ("before\nafter\n", "2\n")
    wait_until(lambda: not deployment.run_sql("select from jupyter_requests where client = 'same'"))


@pytest.mark.parametrize("stop_method", ["kill", "terminate"])
def test_a_reply_is_not_repeated_when_the_api_stops_just_after_it(deployment, kernel, open_connection, stop_method):
    client_name = make_unique_name()
    with deployment.run_api_replica() as replica:
        first = open_connection(kernel, client_name, url=replica.url)
        request = first.send_request("execute_request", code="print('once')")
        first.receive_until(lambda: first.get_contents(request, "execute_reply"))
        getattr(replica.process, stop_method)()
    second = open_connection(kernel, client_name)
    second.run_code("1")

    assert (second.get_contents(request, "execute_reply"), second.get_stream_text(request)) == ([], "")


def test_a_reply_is_sent_once_when_the_api_is_killed_while_the_database_is_slow_to_record_it(
    deployment, kernel, open_connection
):
    client_name = make_unique_name()
    deployment.run_sql(
        "create function delay() returns trigger language plpgsql as 'begin perform pg_sleep(3); return new; end'"
    )
    trigger = f"delay before update on jupyter_requests for each row when (old.client = '{client_name}')"
    deployment.run_sql(f"create trigger {trigger} execute function delay()")
    with deployment.run_api_replica() as replica:
        first = open_connection(kernel, client_name, url=replica.url)
        request = first.send_request("execute_request", code="1")
        wait_until(lambda: deployment.run_sql("select from pg_stat_activity where wait_event = 'PgSleep'"))
        replica.process.kill()
    second = open_connection(kernel, client_name)
    deployment.run_sql("drop function delay cascade")
    second.run_code("2")
    with pytest.raises(ConnectionClosed):
        first.receive_until(lambda: False)

    assert (len(first.get_contents(request, "execute_reply")), second.get_contents(request, "execute_reply")) == (1, [])
    assert second.get_contents(request, "status") == [{"execution_state": "idle"}]


def test_a_reply_that_was_sent_into_a_broken_connection_is_repeated(deployment, kernel, open_connection, tmp_path):
    client_name, query = make_unique_name(), "select from jupyter_requests where client = $1 and is_replied = $2"
    with TcpProxy(int(deployment.url.rpartition(":")[2])) as proxy:
        first = open_connection(kernel, client_name, url=f"http://127.0.0.1:{proxy.port}")
        request = first.send_request("execute_request", code=WAIT_FOR_FILE_CODE.format(str(tmp_path / "go")))
        first.receive_until(lambda: first.get_stream_text(request))
        proxy.stall_connections()
        (tmp_path / "go").touch()
        wait_until(lambda: deployment.run_sql(query, client_name, True))
    wait_until(lambda: deployment.run_sql(query, client_name, False))

    assert open_connection(kernel, client_name).wait_for_reply(request)["status"] == "ok"


@pytest.mark.parametrize("sqlstate", ["XX000", "22003"])
def test_an_internal_error_in_a_submission_fails_only_that_cell(deployment, kernel, open_connection, sqlstate):
    client_name, initial_count = make_unique_name(), count_logged_errors(deployment.apis[0], "gateway")
    connection = open_connection(kernel, client_name)
    with inject_sql_error(
        deployment.database_url, "jupyter_requests", "insert", f"new.client = '{client_name}'", sqlstate
    ):
        assert connection.request_reply("execute_request", code="1")["ename"] == "InternalError"
    with inject_sql_error(
        deployment.database_url, "jupyter_requests", "update", f"new.client = '{client_name}'", sqlstate
    ):
        assert connection.request_reply("execute_request", code="1")["status"] == "ok"
        connection.run_code("")
        wait_until(lambda: count_logged_errors(deployment.apis[0], "gateway") == initial_count + 2)
    with inject_sql_error(
        deployment.database_url, "audit_entries", "insert", "new.action = 'session.interrupt'", sqlstate
    ):
        assert connection.request_reply("interrupt_request")["ename"] == "InternalError"


def test_an_event_that_cannot_be_translated_ends_its_cell_as_an_internal_error(
    deployment, kernel, open_connection, tmp_path
):
    connection = open_connection(kernel)
    request = connection.send_request("execute_request", code=WAIT_FOR_FILE_CODE.format(str(tmp_path / "go")))
    connection.receive_until(lambda: connection.get_stream_text(request))
    execution = deployment.client.list_executions(kernel["session"])[0]
    emit_invalid_output = "select save_session(append_event(lock_session($1), 'output', $2, '{}'))"
    deployment.run_sql(emit_invalid_output, execution.session_id, execution.id)

    assert connection.wait_for_reply(request)["ename"] == "InternalError"
    (tmp_path / "go").touch()
    assert connection.get_stream_text(connection.run_code("print('next')")) == "next\n"
    assert len(connection.get_contents(request, "execute_reply")) == 1


def test_cells_are_submitted_after_a_database_outage(deployment, kernel, open_connection):
    with (
        TcpProxy(deployment.postgres.port) as proxy,
        deployment.run_api_replica(database_url=deployment.postgres.build_url(deployment.database, proxy.port)) as api,
    ):
        connection = open_connection(kernel, url=api.url)
        running = connection.send_request("execute_request", code=WAIT_FOR_FILE_CODE.format("back"))
        connection.receive_until(lambda: connection.get_stream_text(running))
        proxy.block_connections()
        outage_request = connection.send_request(
            "execute_request", code="sent = globals().get('sent', 0) + 1; print(sent)"
        )
        deployment.client.files.write(kernel["session"], "back", "")
        assert connection.request_reply("kernel_info_request")["status"] == "ok"
        assert connection.request_reply("complete_request", code="pri", cursor_pos=3)["matches"] == []
        # An empty list would make Jupyter Server discard its kernels.
        assert deployment.create_http_client(url=api.url).get("/jupyter/api/kernels").status_code == 503
        proxy.unblock_connections()

        assert [connection.wait_for_reply(request)["status"] for request in (running, outage_request)] == ["ok", "ok"]
        assert (connection.get_stream_text(running), connection.get_stream_text(outage_request)) == (
            "before\nafter\n",
            "1\n",
        )
