"""A fake network plugin, which enforces the cluster's NetworkPolicy objects by translating them to nftables rules.

It supports only IPv4 and numeric ports, and shares no code with the operator.
"""

import json
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

import httpx

_API_PATHS = {
    "pods": "/api/v1/pods",
    "namespaces": "/api/v1/namespaces",
    "policies": "/apis/networking.k8s.io/v1/networkpolicies",
}
# The table is declared first, so that deleting it also succeeds when it does not exist.
_DELETE_TABLE = "table ip enforcer\ndelete table ip enforcer\n"


def _matches_selector(selector, resource):
    labels = resource["metadata"].get("labels", {})

    def matches_expression(key, operator, values=()):
        is_present = labels.get(key) in values if values else key in labels
        return is_present == (operator in ("In", "Exists"))

    has_labels = selector.get("matchLabels", {}).items() <= labels.items()
    return has_labels and all(matches_expression(**term) for term in selector.get("matchExpressions", ()))


def _build_peer_matches(address_field, peer, policy_namespace, pods, namespaces):
    """Returns one nftables match on `address_field` (saddr or daddr) for each range or pod that `peer` selects."""
    if ip_block := peer.get("ipBlock"):
        exclusions = "".join(f" ip {address_field} != {cidr}" for cidr in ip_block.get("except", ()))
        return [] if ":" in ip_block["cidr"] else [f"ip {address_field} {ip_block['cidr']}{exclusions}"]
    selected_namespaces = [policy_namespace]
    if "namespaceSelector" in peer:
        selected_namespaces = [
            namespace["metadata"]["name"]
            for namespace in namespaces
            if _matches_selector(peer["namespaceSelector"], namespace)
        ]
    return [
        f"ip {address_field} {pod['status']['podIP']}"
        for pod in pods
        if pod["metadata"]["namespace"] in selected_namespaces and _matches_selector(peer.get("podSelector", {}), pod)
    ]


def _build_port_match(port):
    port_range = f" th dport {port['port']}-{port.get('endPort', port['port'])}" if "port" in port else ""
    return f"meta l4proto {port['protocol'].lower()}{port_range}"


def _generate_chain_rules(direction, pods, namespaces, policies):
    pod_field, peer_field, peers_key = ("saddr", "daddr", "to") if direction == "egress" else ("daddr", "saddr", "from")
    for pod in pods:
        namespace, pod_match = pod["metadata"]["namespace"], f"ip {pod_field} {pod['status']['podIP']}"
        specs = [policy["spec"] for policy in policies if policy["metadata"]["namespace"] == namespace]
        specs = [spec for spec in specs if direction.title() in spec["policyTypes"]]
        specs = [spec for spec in specs if _matches_selector(spec.get("podSelector", {}), pod)]
        for rule in (rule for spec in specs for rule in spec.get(direction, ())):
            # A rule without peers or without ports matches all of them.
            peer_matches = [""]
            if peers_key in rule:
                peer_matches = [
                    match
                    for peer in rule[peers_key]
                    for match in _build_peer_matches(peer_field, peer, namespace, pods, namespaces)
                ]
            port_matches = [_build_port_match(port) for port in rule.get("ports", ())] or [""]
            yield from (f"{pod_match} {peer} {port} return" for peer in peer_matches for port in port_matches)
        yield f"{pod_match} {'drop' if specs else 'return'}"


def _build_ruleset(pod_cidr, pods, namespaces, policies):
    """Drops all traffic of a pod that is not in `pods` yet, so a lagging watch delays a test but allows no packet."""
    pods = [pod for pod in pods if "podIP" in pod["status"] and pod["status"]["phase"] in ("Pending", "Running")]
    egress_rules, ingress_rules = (
        "\n".join(_generate_chain_rules(direction, pods, namespaces, policies)) for direction in ("egress", "ingress")
    )
    return f"""{_DELETE_TABLE}table ip enforcer {{
        chain from_pod {{\n{egress_rules}\nip saddr {pod_cidr} drop\n}}
        chain to_pod {{\n{ingress_rules}\nip daddr {pod_cidr} drop\n}}
        chain forward {{
            type filter hook forward priority 0; ct state established,related accept; jump from_pod; jump to_pod
        }}
        chain input {{
            type filter hook input priority 0; iifname "lo" accept; ct state established,related accept; jump from_pod
        }}
    }}\n"""


class FakeNetworkPlugin:
    def __init__(self, node, pod_cidr):
        self._node, self._pod_cidr = node, pod_cidr
        # For each key of _API_PATHS, the resources by UID.
        self._resources = {kind: {} for kind in _API_PATHS}
        self._lock, self._stop_event = threading.Lock(), threading.Event()
        self._is_enforcing, self._applied_ruleset = True, None

    def start_watches(self):
        token = json.loads(self._node.kubeconfig.read_text())["users"][0]["user"]["token"]
        self._http = httpx.Client(
            base_url=self._node.url,
            verify=ssl.create_default_context(cafile=self._node.certificate),
            headers={"Authorization": f"Bearer {token}"},
            timeout=None,
            trust_env=False,
        )
        self._node.exit_stack.callback(self._stop_event.set)
        with self._node.enter_network_namespace():
            for kind in _API_PATHS:
                threading.Thread(target=self._watch_resources, args=[kind], name="network-plugin", daemon=True).start()

    @contextmanager
    def disable_enforcement(self):
        """Within the block, the cluster accepts NetworkPolicy objects but does not enforce them."""
        self._set_enforcing(False)
        try:
            yield
        finally:
            self._set_enforcing(True)

    def _set_enforcing(self, is_enforcing):
        self._is_enforcing = is_enforcing
        self._apply_ruleset()

    def _watch_resources(self, kind):
        while not self._stop_event.wait(0.1):
            with suppress(httpx.HTTPError, OSError):
                listing = self._http.get(_API_PATHS[kind]).raise_for_status().json()
                self._resources[kind] = {resource["metadata"]["uid"]: resource for resource in listing["items"]}
                self._apply_ruleset()
                query = {"watch": 1, "resourceVersion": listing["metadata"]["resourceVersion"]}
                with self._http.stream("GET", _API_PATHS[kind], params=query) as response:
                    for event in map(json.loads, response.raise_for_status().iter_lines()):
                        if event["type"] == "ERROR":
                            break
                        uid = event["object"]["metadata"]["uid"]
                        self._resources[kind][uid] = event["object"]
                        if event["type"] == "DELETED":
                            del self._resources[kind][uid]
                        self._apply_ruleset()

    def _apply_ruleset(self):
        with self._lock:
            snapshot = {kind: list(resources.values()) for kind, resources in self._resources.items()}
            ruleset = _build_ruleset(self._pod_cidr, **snapshot) if self._is_enforcing else _DELETE_TABLE
            if ruleset != self._applied_ruleset and not self._stop_event.is_set():
                with self._node.enter_network_namespace():
                    subprocess.run(["nft", "-f", "-"], input=ruleset, text=True, env=self._node.environment, check=True)
                self._applied_ruleset = ruleset
