"""A database that was replaced or restored from a backup, and a database behind PgBouncer."""

import shutil
import signal
from contextlib import contextmanager
from urllib.parse import urlsplit

from harness.deployments.deployment import Deployment, create_database, run_sql
from harness.deployments.fault_injection import restart_server
from harness.polling import wait_until
from harness.tcp_proxy import TcpProxy
from kernelyard_dev.process import ManagedProcess, find_free_port

# Shorter than the resync period, so that a resync cannot satisfy the wait.
POLLING_TIMEOUT_SECONDS = 20


def restart_with_database(deployment, database_name):
    deployment.database_url = deployment.postgres.build_url(database_name)
    for server in deployment.servers:
        server.environment["KERNELYARD_DATABASE_URL"] = deployment.database_url
        restart_server(server)
    for server in deployment.servers:
        server.wait_until_ready()


def test_restored_or_empty_database_reruns_no_cell_and_deletes_no_files(start_deployment, postgres):
    deployment = start_deployment(lease_seconds=2, resync_seconds=1, orphan_seconds=0)
    client, local_directory, backup_name = deployment.client, deployment.root / "local", f"{deployment.database}_backup"

    # The backup contains a queued execution whose sandbox has not been created yet.
    deployment.operators[0].stop()
    client.create_session("s")
    execution_id = client.submit("s", "open('runs', 'a').write('x')").id
    revoked_http = deployment.create_http_client(deployment.create_token("former"))
    client.share("s", ["former"])
    deployment.apis[0].stop()
    run_sql(postgres.build_url(), f"create database {backup_name} template {deployment.database}")
    restart_with_database(deployment, deployment.database)
    assert client.wait(execution_id).phase == "Completed"
    deployment.run_sql("select revoke_token(id, 'admin') from tokens where subject = 'former'")
    client.restart("s")
    client.run("s", "1")
    wait_until(lambda: len(list(local_directory.glob("sandboxes/*/*"))) == 1)
    [post_backup_sandbox] = local_directory.glob("sandboxes/*/*")

    restart_with_database(deployment, create_database(postgres))
    wait_until(lambda: deployment.run_sql("select from watermarks where mark > 0"))
    wait_until(lambda: deployment.get_resource("runtimesession", "s") is None)
    assert post_backup_sandbox.exists()

    restart_with_database(deployment, backup_name)
    wait_until(lambda: revoked_http.get("/me").status_code == 401)
    assert "restored from a backup" in deployment.http.get("/me").json()["detail"]
    [[admin_token_id]] = deployment.run_sql("select id::text from tokens where subject = 'admin'")
    deployment.run_cli("token", "reinstate", admin_token_id, check=True)
    assert client.get_session("s").shared_with == []
    execution = client.wait(execution_id)
    assert (execution.phase, execution.reason) == ("Lost", "DatabaseRewound")
    wait_until(lambda: not post_backup_sandbox.exists())
    assert client.run("s", "print(open('runs').read())").text == "x\n"

    running_id = client.submit("s", "import time; time.sleep(600)").id
    client.share("s", ["colleague"])
    dry_run = deployment.run_cli("recover", "--dry-run", check=True)
    assert all(text in dry_run.stdout for text in (running_id, admin_token_id, "unshared (colleague)"))
    assert "kernelyard suspensions" in dry_run.stderr
    assert not client.get_execution(running_id).has_ended
    deployment.run_cli("recover", check=True)
    wait_until(lambda: deployment.http.get("/me").status_code == 401)
    secret = deployment.run_cli("token", "create", "admin", "--workspace", deployment.workspace, check=True).stdout
    assert deployment.create_client(secret).get_execution(running_id).phase == "Lost"


@contextmanager
def run_pgbouncer(postgres, directory):
    """Yields the port of a PgBouncer in transaction pooling mode."""
    port = find_free_port()
    (directory / "users").write_text(f'"kernelyard" "{urlsplit(postgres.build_url()).password}"\n')
    (directory / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
        "pool_mode = transaction\ndefault_pool_size = 2\n"
    )
    command = (shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "pgbouncer.ini")
    server = ManagedProcess("pgbouncer", directory, command, lambda: True, {}, postgres.setpriv_options, signal.SIGKILL)
    server.start()
    try:
        yield port
    finally:
        server.stop()


def test_pgbouncer_in_transaction_mode_with_and_without_notifications(postgres, cluster, tmp_path):
    with run_pgbouncer(postgres, tmp_path) as pgbouncer_port, TcpProxy(postgres.port) as direct_proxy:
        deployment = Deployment(tmp_path, postgres, cluster)
        deployment.settings["database_url"] = postgres.build_url(deployment.database, pgbouncer_port)
        deployment.settings["database_direct_url"] = postgres.build_url(deployment.database, direct_proxy.port)
        with deployment:
            client = deployment.client
            client.create_session("notified")
            executions = [client.submit("notified", f"print({index})") for index in range(20)]
            assert [client.wait(execution.id).text for execution in executions] == [f"{index}\n" for index in range(20)]

            # Notifications need the direct connection.
            direct_proxy.block_connections()
            client.create_session("polled")
            events = client.stream(client.submit("polled", "print(42)"))
            assert [event.data["text"] for event in events if event.kind == "output"] == ["42\n"]
            deployment.apply("Execution", "mirrored", session="polled", code="import time; time.sleep(0.3); 6 * 7")
            client.delete_session("notified")
            status = deployment.wait_for_status("execution", "mirrored", POLLING_TIMEOUT_SECONDS, phase="Completed")
            assert status["output"] == "42\n"
            volumes_query = "select from volumes where gone_at is null"
            wait_until(lambda: len(deployment.run_sql(volumes_query)) == 1, POLLING_TIMEOUT_SECONDS)
            wait_until(lambda: deployment.get_resource("runtimesession", "notified") is None, POLLING_TIMEOUT_SECONDS)
            assert "prepared statement" not in "".join(server.log_path.read_text() for server in deployment.servers)
