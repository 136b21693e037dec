"""The servers that sandboxes try to reach in the egress tests. All of them run in the node's network namespace."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from harness.builders.wheels import build_wheel
from harness.helm import build_image_values, find_manifest, get_pod_spec, render_manifests
from kernelyard_dev.process import ManagedProcess
from kernelyard_operator.settings import build_pod_peer

# Both are assigned to the node's loopback interface. The operator treats the documentation range as public.
PUBLIC_IP, PRIVATE_IP = "203.0.113.10", "10.99.0.10"
HOST_NAMES = {PUBLIC_IP: ["index.example.com", "example.com", "other.example.org"], PRIVATE_IP: ["inside.example.com"]}
PLATFORM_NAMESPACE, PROXY_IP, PROXY_RULES_PORT = "egress-platform", "198.19.0.128", 18084
PROXY_SETTINGS = {
    "proxy_host": PROXY_IP,
    "proxy_peers": json.dumps(
        [build_pod_peer(PLATFORM_NAMESPACE, {"matchLabels": {"app.kubernetes.io/component": "proxy"}})]
    ),
    "proxy_rules_port": PROXY_RULES_PORT,
}


class _WebServer(ThreadingTCPServer):
    """HTTPServer does a reverse DNS lookup when it binds, which takes seconds to time out on the node."""

    allow_reuse_address = daemon_threads = True


class _PackageIndexHandler(BaseHTTPRequestHandler):
    """Serves a package index that has one wheel, named "tiny"."""

    def do_GET(self):
        file_name, content = build_wheel("tiny", 1)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(content if self.path.endswith(file_name) else f'<a href="/{file_name}">tiny</a>'.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def run_web_servers(node):
    """Serves plain HTTP on ports 80, 443 and 8000 of PUBLIC_IP and PRIVATE_IP."""
    for address in HOST_NAMES:
        node.run_command("ip", "address", "replace", f"{address}/32", "dev", "lo")
    with node.enter_network_namespace():
        servers = [_WebServer((host, port), _PackageIndexHandler) for host in HOST_NAMES for port in (80, 443, 8000)]
    for server in servers:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield
    finally:
        for server in servers:
            server.shutdown()
            server.server_close()


def build_coredns_zone(zone_name, bind_address):
    """Returns a Corefile block that resolves HOST_NAMES, logs every query and forwards none."""
    hosts = "\n".join(" ".join([address, *names]) for address, names in HOST_NAMES.items())
    return f"{zone_name}:53 {{\nbind {bind_address}\nlog\nhosts /dev/null {{\n{hosts}\n}}\n}}\n"


def create_proxy_dns_server(node, root):
    """Returns a ManagedProcess, not yet started, for the DNS server that the egress proxy uses."""
    (root / "Corefile").write_text(build_coredns_zone(".", PRIVATE_IP))
    command = ("coredns", "-conf", root / "Corefile")
    return node.attach_to_network(ManagedProcess("proxy-dns", root, command, lambda: True, node.environment))


def build_listener_pod(node, namespace, name, **labels):
    """Returns the manifest of a pod that serves HTTP on port 8081."""
    container = {"name": "web", "image": node.busybox_image, "command": ["/busybox", "httpd", "-f", "-p", "8081"]}
    container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    security_context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {"containers": [container], "securityContext": security_context, "terminationGracePeriodSeconds": 0}
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def build_platform_manifests(node, workspace):
    """Returns the chart's egress proxy and network policies, and listener pods with the API's and operator's labels.

    The real API and operator run as processes on the node, so the policies need these pods to select.
    """
    egress_values = {
        "proxy": {"enabled": True, "replicas": 1, "image": build_image_values(node.proxy_image)},
        "resolver": {"peers": [{"ipBlock": {"cidr": f"{PRIVATE_IP}/32"}}]},
    }
    manifests = render_manifests(PLATFORM_NAMESPACE, workspaces={workspace: {}}, egress=egress_values)
    proxy_deployment, proxy_service, proxy_policy = (
        find_manifest(manifests, kind, "-proxy") for kind in ("Deployment", "Service", "NetworkPolicy")
    )
    proxy_pod_spec = get_pod_spec(proxy_deployment)
    proxy_pod_spec.update(dnsPolicy="None", dnsConfig={"nameservers": [PRIVATE_IP]})
    proxy_pod_spec["containers"][0]["args"] = [f"http://{node.address}:{PROXY_RULES_PORT}"]
    proxy_service["spec"]["clusterIP"] = PROXY_IP
    proxy_policy["spec"]["egress"].append({"to": node.resolver_peers, "ports": [{"port": PROXY_RULES_PORT}]})
    listener_pods = []
    for component in ("api", "operator"):
        labels = find_manifest(manifests, "Deployment", f"-{component}")["spec"]["selector"]["matchLabels"]
        listener_pods.append(build_listener_pod(node, PLATFORM_NAMESPACE, component, **labels))
    operator_policy = find_manifest(manifests, "NetworkPolicy", "-operator")
    return [proxy_policy, operator_policy, proxy_deployment, proxy_service, *listener_pods]
