"""A Kubernetes control plane on loopback: etcd and kube-apiserver, with no nodes."""

import json
import signal
import ssl
import subprocess
import urllib.request
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from kernelyard_crds import generator
from kernelyard_dev.process import DevError, ManagedProcess, find_free_port, load_or_create_secret, write_private_file


def generate_signing_key() -> str:
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


def is_url_ready(url: str, context: ssl.SSLContext | None = None) -> bool:
    """Returns whether a GET request succeeds. Proxy variables are ignored."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        opener.open(url, timeout=2).close()
    except OSError:
        return False
    return True


class Cluster:
    """Writes credentials to `root`, and defines the `etcd` and `apiserver` processes without starting them."""

    def __init__(self, root: Path, tools_prefix: Path, *apiserver_options: str) -> None:
        self.port = find_free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.kubectl_path, self.kubeconfig = tools_prefix / "bin" / "kubectl", root / "kubeconfig"
        self.certificate = root / "certs" / "apiserver.crt"
        self._root = root
        token = load_or_create_secret(root / "cluster-token")
        load_or_create_secret(root / "cluster-key", generate_signing_key)
        write_private_file(root / "cluster-tokens.csv", f"{token},admin,admin,system:masters\n")
        self._write_kubeconfig(token)
        # etcd has no authentication, so it listens on Unix sockets in `root`. It requires names of the form HOST:PORT.
        client_url, peer_url = "unix://etcd.sock:1", "unix://etcd.sock:2"
        etcd_command = (
            *(tools_prefix / "bin" / "etcd", "--data-dir=etcd", f"--initial-cluster=default={peer_url}"),
            *(f"--listen-client-urls={client_url}", f"--advertise-client-urls={client_url}"),
            *(f"--listen-peer-urls={peer_url}", f"--initial-advertise-peer-urls={peer_url}"),
            *("--heartbeat-interval=50", "--election-timeout=250"),
        )
        apiserver_command = (
            *(tools_prefix / "bin" / "kube-apiserver", "--etcd-servers=unix://etcd.sock:1", "--cert-dir=certs"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={self.port}"),
            *("--token-auth-file=cluster-tokens.csv", "--authorization-mode=RBAC", "--endpoint-reconciler-type=none"),
            *("--service-account-key-file=cluster-key", "--service-account-signing-key-file=cluster-key"),
            *(f"--service-account-issuer={self.url}", "--service-cluster-ip-range=10.96.0.0/24"),
            # The packaged etcd is too old for the watch cache, and no controller creates ServiceAccounts.
            *("--watch-cache=false", "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection"),
            *apiserver_options,
        )
        self.etcd = ManagedProcess("etcd", root, etcd_command, (root / "etcd.sock:1").exists)
        # SIGKILL is safe because kube-apiserver is stateless, and a graceful stop waits for every watch to close.
        self.apiserver = ManagedProcess(
            "apiserver", root, apiserver_command, self._is_apiserver_ready, stop_signal=signal.SIGKILL
        )

    def _write_kubeconfig(self, token: str) -> None:
        name, server = "kernelyard-dev", {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": "default"}}],
            "current-context": name,
        }
        write_private_file(self.kubeconfig, json.dumps(config, indent=2))

    def _is_apiserver_ready(self) -> bool:
        try:
            return is_url_ready(f"{self.url}/readyz", ssl.create_default_context(cafile=self.certificate))
        except OSError:
            return False

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        """Runs kubectl, and returns its standard output. Raises DevError if it fails."""
        command = [str(self.kubectl_path), f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._root / 'kubectl'}"]
        result = subprocess.run([*command, *arguments], input=stdin, capture_output=True, text=True)
        if result.returncode:
            raise DevError(f"kubectl {' '.join(arguments)} failed: {result.stderr}")
        return result.stdout

    def apply(self, *manifests: dict[str, Any]) -> None:
        self.kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))

    def install_crds(self) -> None:
        manifests_yaml = generator.render_crds()
        self.kubectl("apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-", stdin=manifests_yaml)
        self.kubectl("wait", "--for=condition=Established", "-f", "-", stdin=manifests_yaml)
