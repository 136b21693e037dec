"""Which credentials and which parts of its sidecar a cell in a real pod can access."""

import errno
import secrets
from urllib.parse import urlsplit
from uuid import UUID

import psutil
import pytest

from harness.deployments.pod_deployment import PodDeployment
from harness.egress.probe_session import ProbeSession
from kernelyard_operator.settings import OperatorSettings
from kernelyard_operator.sidecar_connector import SidecarConnector

# `marker` is not a real setting. It represents any secret in the environment of the API and the operator.
SECRET_SETTINGS = {"marker": secrets.token_hex(), "sandbox_key": secrets.token_hex()}
# Prints every file on a mounted volume, and the environment and command line of every process.
DUMP_READABLE_DATA = r"""
import subprocess
mounts = [line.split()[1] for line in open("/proc/mounts") if not line.split()[1].startswith(("/proc", "/sys"))]
paths = " ".join(path for path in mounts if path != "/")
print(os.environ, subprocess.getoutput(
    f"(find {paths} -type f -exec cat {{}} +; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/self/mountinfo)"
    " 2>&1 | tr -c [:graph:] ' '"
))
"""
ACCESS_CHECK_FUNCTIONS = """
import ctypes
def get_errno(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except OSError as error:
        return error.errno
def can_copy_descriptor(pid):
    syscall, PIDFD_OPEN, PIDFD_GETFD = ctypes.CDLL(None).syscall, 434, 438
    pidfd = syscall(PIDFD_OPEN, pid, 0)
    assert pidfd >= 0
    return syscall(PIDFD_GETFD, pidfd, 1, 0) >= 0
"""
TOKEN_CLAIMS = "json.loads(__import__('base64').urlsafe_b64decode(open('/team/token').read().split('.')[1] + '=='))"


@pytest.fixture(scope="module")
def probe(node, tmp_path_factory):
    """A session whose profile gives it a team's Secret and service account token."""
    with PodDeployment(tmp_path_factory.mktemp("deployment"), node, **SECRET_SETTINGS) as deployment:
        deployment.kubectl(
            "create", "secret", "generic", "team", "--from-literal=key=in-a-variable", "--from-literal=f=in-a-file"
        )
        deployment.kubectl("create", "serviceaccount", "team")
        token_source = {"serviceAccountToken": {"path": "token", "audience": "cloud.example.com"}}
        yield ProbeSession(
            deployment,
            serviceAccountName="team",
            env=[{"name": "TEAM_KEY", "valueFrom": {"secretKeyRef": {"name": "team", "key": "key"}}}],
            volumes=[{"name": "team", "projected": {"sources": [token_source, {"secret": {"name": "team"}}]}}],
            volumeMounts=[{"name": "team", "mountPath": "/team"}],
        )


def derive_sidecar_token(deployment, pod_metadata):
    settings = OperatorSettings(
        workspaces=[deployment.workspace],
        database_url=deployment.database_url,
        sandbox_key=SECRET_SETTINGS["sandbox_key"],
    )
    return SidecarConnector(settings)._derive_token(UUID(pod_metadata["labels"]["kernelyard.dev/sandbox"]))


def test_cell_can_read_its_profiles_credentials_but_no_platform_secret(probe):
    deployment, readable_data = probe.deployment, probe.run_code(DUMP_READABLE_DATA)
    assert "TEAM_KEY=in-a-variable" in readable_data and "in-a-file" in readable_data
    claims = probe.evaluate_expression(TOKEN_CLAIMS)
    assert claims["sub"] == f"system:serviceaccount:{deployment.workspace}:team"
    assert claims["aud"] == ["cloud.example.com"]
    assert not probe.evaluate_expression("os.path.exists('/var/run/secrets')")

    for server in deployment.servers:
        assert psutil.Process(server.process.pid).environ()["KERNELYARD_MARKER"] == SECRET_SETTINGS["marker"]
    pod_metadata = deployment.wait_for_pod(probe.name)["metadata"]
    kinds = "pods,events,configmaps,leases,networkpolicies,runtimeprofiles,runtimesessions,executions"
    texts_by_source = {
        "data readable by the cell": readable_data,
        "Kubernetes resources": deployment.kubectl("get", kinds, "-o", "yaml"),
        "events and outputs": "".join(row[0] for row in deployment.run_sql("select e::text from events e")),
        "pod log": deployment.kubectl("logs", pod_metadata["name"]),
        **{log_path.name: log_path.read_text() for log_path in (deployment.root / "logs").iterdir()},
    }
    sidecar_token = derive_sidecar_token(deployment, pod_metadata)
    database_password = urlsplit(deployment.database_url).password
    for secret in (*SECRET_SETTINGS.values(), sidecar_token, deployment.token, database_password):
        assert [source for source, text in texts_by_source.items() if secret in text] == []


def test_cell_cannot_take_over_its_sidecars_connection(probe):
    probe.run_code(ACCESS_CHECK_FUNCTIONS)
    bind_port = f"[get_errno(socket.create_server, (host, 8700), reuse_port=True) for host in ('', {probe.pod_ip!r})]"
    assert probe.evaluate_expression(bind_port) == [errno.EADDRINUSE] * 2
    open_proc_files = "[get_errno(open, f'/proc/1/{name}') for name in ('mem', 'environ', 'fd/1')]"
    assert probe.evaluate_expression(open_proc_files) == [errno.EACCES] * 3
    assert probe.evaluate_expression("get_errno(socket.socket, socket.AF_PACKET, socket.SOCK_RAW)") == errno.EPERM
    assert not probe.evaluate_expression("can_copy_descriptor(1)")
    assert probe.get_http_status("http://127.0.0.1:8700/") == 401
    assert probe.deployment.client.get_session(probe.name).generation == 1
