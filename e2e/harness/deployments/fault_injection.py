"""A deployment for fault tests: two API replicas, two operators, a dedicated Postgres, and TCP proxies between them."""

import signal
from contextlib import contextmanager

from harness.deployments.cluster import run_postgres
from harness.deployments.deployment import Deployment
from harness.polling import wait_until
from harness.tcp_proxy import TcpProxy
from kernelyard_dev.process import write_private_file

LEASE_SECONDS = 2


class FaultInjectionDeployment(Deployment):
    """The API and operator connect through `database_proxy` and `cluster_proxy`. `run_sql` and `kubectl` do not."""

    def __init__(self, root, postgres, cluster, database_proxy, cluster_proxy, **settings):
        super().__init__(root, postgres, cluster, lease_seconds=LEASE_SECONDS, database_timeout=2, **settings)
        self.database_proxy, self.cluster_proxy = database_proxy, cluster_proxy
        self.settings["database_url"] = postgres.build_url(self.database, database_proxy.port)
        self.kubeconfig = root / "proxied-kubeconfig"
        config = cluster.kubeconfig.read_text().replace(cluster.url, f"https://127.0.0.1:{cluster_proxy.port}")
        write_private_file(self.kubeconfig, config)

    def start(self, **default_profile_spec):
        super().start(**default_profile_spec)
        self.add_api(wait=False)
        self.add_operator(wait=False)
        self.wait_until_ready()
        return self

    def find_worker(self, session_name):
        """Returns the operator that runs the session's worker, or None if no operator with a valid lease does."""
        return self._find_operator("select worker_id from sessions where name = $1", session_name)

    def find_leader(self):
        """Returns the leader, or None if its lease has expired."""
        return self._find_operator("select replica_id from leadership")

    def _find_operator(self, replica_id_query, *args):
        query = f"select address from replicas where expires_at > now() and id in ({replica_id_query})"
        ports = {row["address"].rpartition(":")[2] for row in self.run_sql(query, *args)}
        return next((operator for operator in self.operators if get_operator_port(operator) in ports), None)

    def wait_until_ready(self):
        """Waits until every API and operator is ready and there is a leader."""
        for server in self.servers:
            server.wait_until_ready()
        wait_until(self.find_leader, description="a leader")

    def clear_faults(self):
        """Restores both proxies, resumes suspended processes, restarts dead ones, and waits until all are ready."""
        for proxy in (self.database_proxy, self.cluster_proxy):
            proxy.unblock_connections()
            proxy.abort_stalled_connections()
        for server in (self.postgres.server, *self.servers):
            if server.is_running:
                server.process.send_signal(signal.SIGCONT)
            else:
                server.start()
        self.postgres.server.wait_until_ready()
        self.wait_until_ready()


@contextmanager
def run_fault_deployment(root, binaries_directory, cluster, **settings):
    with (
        run_postgres(root, binaries_directory) as postgres,
        TcpProxy(postgres.port) as database_proxy,
        TcpProxy(cluster.port) as cluster_proxy,
        FaultInjectionDeployment(root, postgres, cluster, database_proxy, cluster_proxy, **settings) as deployment,
    ):
        yield deployment


def get_operator_port(operator):
    return operator.environment["KERNELYARD_OPERATOR_PORT"]


def restart_server(server, stop_signal=signal.SIGKILL):
    """Stops a ManagedProcess with `stop_signal` and starts it again. Does not wait until it is ready."""
    server.process.send_signal(stop_signal)
    server.process.wait()
    server.start()


@contextmanager
def suspend_process(process):
    """Stops a subprocess.Popen or psutil.Process with SIGSTOP for the duration of the block."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
