"""The lifecycle of gateway kernels: state loss, session reuse, working directories and access."""

import pytest
from gateway_helpers import JupyterConnection, start_kernel
from websockets.exceptions import ConnectionClosed, InvalidStatus

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until


def test_state_loss_is_reported_after_a_crash_or_cull_but_not_after_a_restart(deployment, open_connection):
    kernel = start_kernel(deployment)
    connection = open_connection(kernel)
    crash_request = connection.run_code("import os; os._exit(3)")
    assert (
        connection.wait_for_reply(crash_request)["ename"],
        "exit code 3" in connection.get_contents(crash_request, "error")[0]["evalue"],
    ) == ("KernelExited", True)
    assert "(KernelExited)" in connection.get_stream_text(connection.run_code("x = 1"))
    assert deployment.run_sql("select cull_session($1, 0, true)", deployment.client.get_session(kernel["session"]).id)[
        0
    ][0]
    assert deployment.http.get(f"/jupyter/api/kernels/{kernel['id']}").json()["execution_state"] == "idle"
    assert "earlier variables are gone (Culled)" in connection.get_stream_text(connection.run_code("x = 1"))
    assert deployment.http.post(f"/jupyter/api/kernels/{kernel['id']}/restart").json()["id"] == kernel["id"]
    assert connection.get_stream_text(connection.run_code("print('x' in dir())")) == "False\n"
    deployment.client.delete_session(kernel["session"])
    connection.receive_until(lambda: connection.received_messages[-1]["content"] == {"execution_state": "dead"})


def test_users_next_kernel_reuses_the_session_files(deployment, open_connection, tmp_path):
    first = start_kernel(deployment, "ada", directory=str(tmp_path))
    open_connection(first).run_code("x = open('kept', 'w').write('yes')")
    assert deployment.http.delete(f"/jupyter/api/kernels/{first['id']}").status_code == 204
    assert first["id"] not in [kernel["id"] for kernel in deployment.http.get("/jupyter/api/kernels").json()]
    other, second, concurrent = (
        start_kernel(deployment, "bob"),
        start_kernel(deployment, "ada"),
        start_kernel(deployment, "ada"),
    )
    assert second["session"] == first["session"] not in (other["session"], concurrent["session"])
    connection = open_connection(second)
    assert connection.get_stream_text(connection.run_code("print(open('kept').read(), 'x' in dir())")) == "yes False\n"
    assert deployment.http.get(f"/jupyter/api/kernels/{first['id']}").status_code == 404
    for kernel in (other, second, concurrent):
        deployment.client.delete_session(kernel["session"])


def test_session_of_a_stopped_abandoned_kernel_is_reused(deployment, open_connection):
    first, backdate_query = (
        start_kernel(deployment, "crashed"),
        "update jupyter_kernels set used_at = now() - interval '2 hours' where id = $1",
    )
    connection = open_connection(first)
    connection.run_code("x = open('kept', 'w').write('yes')")
    connection.socket.close()
    wait_until(lambda: deployment.http.get(f"/jupyter/api/kernels/{first['id']}").json()["connections"] == 0)
    deployment.run_sql(backdate_query, first["id"])
    while_live = start_kernel(deployment, "crashed")
    assert deployment.run_sql("select cull_session($1, 0, true)", deployment.client.get_session(first["session"]).id)[
        0
    ][0]
    second = start_kernel(deployment, "crashed")

    assert second["session"] == first["session"] != while_live["session"]
    connection = open_connection(second)
    assert connection.get_stream_text(connection.run_code("print(open('kept').read())")) == "yes\n"
    assert deployment.http.get(f"/jupyter/api/kernels/{first['id']}").status_code == 404
    for kernel in (while_live, second):
        deployment.client.delete_session(kernel["session"])


def test_kernel_starts_in_the_notebook_directory_on_a_shared_volume(pod_deployment, pod_session):
    deployment, claim = pod_deployment, make_unique_name("team")
    claim_spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    deployment.cluster.apply(
        deployment.build_manifest("PersistentVolumeClaim", claim, **claim_spec) | {"apiVersion": "v1"}
    )
    # This pod takes the role of Jupyter Server's pod.
    server = pod_session(
        volumes=[{"name": "team", "persistentVolumeClaim": {"claimName": claim}}],
        volumeMounts=[{"name": "team", "mountPath": "/team"}],
    )
    deployment.client.run(server, "!mkdir -p /team/sales/old && echo 'rate = 7' > /team/sales/rates.py")
    kernel = start_kernel(deployment, directory="/team/sales", name=deployment.client.get_session(server).profile)
    connection = JupyterConnection(deployment, kernel)
    with connection.socket:
        assert connection.get_stream_text(connection.run_code("import rates\n%cd -q old\nprint(rates.rate)")) == "7\n"
        connection.run_code("!echo made > result")
    deployment.client.delete_session(kernel["session"])

    assert deployment.client.run(server, "!cat /team/sales/old/result").text == "made\n"


def test_kernel_is_private_and_its_websocket_closes_when_the_token_is_revoked(deployment, kernel, open_connection):
    other_token, path = deployment.create_token(make_unique_name()), f"/jupyter/api/kernels/{kernel['id']}"
    http = deployment.create_http_client(other_token)
    assert http.get("/jupyter/api/kernels").json() == []
    for method, suffix in (("GET", ""), ("DELETE", ""), ("POST", "/restart"), ("POST", "/interrupt")):
        assert http.request(method, path + suffix).status_code == 404
    for token, status in ((other_token, 404), (deployment.create_token("admin", "viewer"), 403), ("wrong", 401)):
        with pytest.raises(InvalidStatus) as caught:
            open_connection(kernel, token=token)
        assert caught.value.response.status_code == status
    subject = make_unique_name()
    connection = open_connection(kernel, token=deployment.create_token(subject, "admin"))
    deployment.run_sql("update tokens set revoked_at = now() where subject = $1", subject)
    with pytest.raises(ConnectionClosed, match="InvalidToken"):
        connection.receive_until(lambda: False)
