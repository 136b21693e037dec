"""A single-node cluster that runs without Docker, in its own Linux namespaces, with no route to outside networks.

It needs root and cgroup v1.
"""

import fcntl
import itertools
import json
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.egress.targets import build_coredns_zone
from harness.fakes.network_plugin import FakeNetworkPlugin
from harness.fakes.volume_provisioner import start_provisioner
from harness.node import images, isolation
from harness.node.base import Node
from harness.polling import wait_until
from kernelyard_dev.cluster import Cluster
from kernelyard_dev.process import ManagedProcess

# All are in 198.18.0.0/15, which RFC 2544 reserves for test networks.
NODE_IP, POD_CIDR, SERVICE_CIDR = "198.18.0.1", "198.18.0.0/24", "198.19.0.0/24"
_KUBERNETES_CONTROLLERS = (
    *("deployment", "replicaset", "job", "ttl-after-finished", "endpointslice", "disruption", "resourcequota"),
    *("namespace", "garbagecollector", "podgc", "nodelifecycle", "taint-eviction-controller"),
    *("serviceaccount", "root-ca-cert-publisher", "clusterrole-aggregation"),
    *("persistentvolume-binder", "pvc-protection", "pv-protection", "ephemeral-volume"),
)


class EmbeddedNode(Node):
    name, address = "node0", NODE_IP

    def start(self):
        self.pid = isolation.start_init_process(self.address, self.root, self.environment, self.exit_stack)
        self._start_api_server()
        self._start_containerd()
        self._api_server.wait_until_ready()
        self._start_controllers()
        self._start_kubelet()
        self._start_kube_proxy()
        self._start_dns_server()
        self.install_crds()
        self.network_plugin = FakeNetworkPlugin(self, POD_CIDR)
        self.network_plugin.start_watches()
        start_provisioner(self)
        wait_until(self._is_schedulable, 120, "the node to register and lose its taints")
        wait_until(lambda: self.get_resource("serviceaccount", "default"), 120, "the default service account")
        return self

    def _is_schedulable(self):
        resource = self.get_resource("node", self.name)
        return resource and not resource["spec"].get("taints")

    def _build_node_command(self, *command):
        return isolation.build_nsenter_command(self.pid, *command)

    def _start_daemon(self, name, command, is_ready=lambda: True):
        return self.start_server(
            ManagedProcess(name, self.root, command, is_ready, self.environment, stop_signal=signal.SIGKILL)
        )

    def _write_config(self, relative_path, content):
        """Writes a string unchanged and any other value as JSON. Returns the absolute path."""
        path = self.root / relative_path
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def _start_api_server(self):
        cluster = Cluster(self.root, self.binaries_directory)
        self.port, self.certificate = cluster.port, cluster.certificate
        cluster.url = self.url = f"https://{self.address}:{cluster.port}"
        self._write_config("kubeconfig", self.kubeconfig.read_text().replace("127.0.0.1", self.address))
        # Cluster sets these options because it has no nodes.
        removed_options = ("--disable-admission-plugins", "--endpoint-reconciler-type")
        cluster.apiserver.command = [
            *(option for option in cluster.apiserver.command if not str(option).startswith(removed_options)),
            *(f"--bind-address={self.address}", f"--advertise-address={self.address}"),
            *(f"--service-cluster-ip-range={SERVICE_CIDR}", "--kubelet-preferred-address-types=InternalIP"),
            "--service-account-issuer=https://kubernetes.default.svc",
        ]
        self.start_server(cluster.etcd).wait_until_ready()
        self._api_server = self.start_server(cluster.apiserver)

    def _lock_containerd_root(self):
        """Returns a cached directory that no other running node uses. Reusing it avoids unpacking layers again."""
        images.CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        for index in itertools.count():
            lock_file = self.exit_stack.enter_context((images.CACHE_DIRECTORY / f"containerd-{index}.lock").open("w"))
            with suppress(BlockingIOError):
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return images.CACHE_DIRECTORY / f"containerd-{index}"
        return None

    def _start_containerd(self):
        ipam = {"type": "host-local", "subnet": POD_CIDR, "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "ipam": ipam}
        self._write_config("cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
        config = f"""
            version = 2
            root = "{self._lock_containerd_root()}"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{images.build_busybox_image()}"
            disable_apparmor = true
            disable_hugetlb_controller = true
            # Lowering oom_score_adj needs CAP_SYS_RESOURCE, which root may lack.
            restrict_oom_score_adj = true
            cni = {{ bin_dir = "{self.node_binaries_directory}/lib/cni", conf_dir = "{self.root}/cni" }}
        """
        command = self._build_node_command("containerd", "--config", self._write_config("containerd.toml", config))
        self._start_daemon("containerd", command, Path(f"/proc/{self.pid}/root/run/containerd/containerd.sock").exists)
        version_command = self._build_ctr_command("version")
        wait_until(lambda: subprocess.run(version_command, capture_output=True).returncode == 0, 120, "containerd")
        # Reading the property loads the image, which every pod needs for its pause container.
        assert self.busybox_image

    def _start_controllers(self):
        common_options = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        manager_options = (
            *("--service-account-private-key-file=cluster-key", f"--root-ca-file={self.certificate}"),
            *(f"--controllers={','.join(_KUBERNETES_CONTROLLERS)}", "--node-monitor-period=1s", "--kube-api-qps=200"),
        )
        self._start_daemon("controller-manager", ("kube-controller-manager", *common_options, *manager_options))
        self._start_daemon("scheduler", ("kube-scheduler", *common_options))

    def _start_kubelet(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs",
            "failSwapOn": False,
            "protectKernelDefaults": True,
            "oomScoreAdj": 0,
            "resolvConf": "",
            "clusterDNS": [self.address],
            "clusterDomain": "cluster.local",
            "volumePluginDir": str(self.root / "volume-plugins"),
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "evictionHard": {"memory.available": "100Mi"},
            # Disables image garbage collection, because there is no registry to pull an image from again.
            "imageGCHighThresholdPercent": 100,
        }
        config_path = self._write_config("kubelet.json", config)
        options = (f"--kubeconfig={self.kubeconfig}", f"--config={config_path}", f"--node-ip={self.address}")
        self._kubelet = self._start_daemon("kubelet", self._build_node_command("kubelet", *options))

    def _start_kube_proxy(self):
        # A value of 0 stops kube-proxy from changing the host's conntrack setting.
        conntrack_settings = ("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait")
        options = (f"--kubeconfig={self.kubeconfig}", "--oom-score-adj=0")
        options += tuple(f"--conntrack-{name}=0" for name in conntrack_settings)
        self._start_daemon("kube-proxy", self._build_node_command("kube-proxy", *options))

    def _start_dns_server(self):
        kubernetes_plugin = f"kubernetes cluster.local {{\nkubeconfig {self.kubeconfig} kernelyard-dev\n}}"
        corefile = f".:53 {{\nbind {NODE_IP}\n{kubernetes_plugin}\n}}\n" + build_coredns_zone("example.com", NODE_IP)
        self._start_daemon("coredns", ("coredns", "-conf", self._write_config("Corefile", corefile)))

    @contextmanager
    def stop_kubelet(self):
        self._kubelet.stop()
        try:
            yield
        finally:
            self._kubelet.start()

    def stop(self):
        # AttributeError means that `start` failed before it set `pid`.
        with suppress(subprocess.CalledProcessError, AttributeError):
            self._remove_outdated_images()
        super().stop()

    def _remove_outdated_images(self):
        """Removes other builds of the images that this run loaded, so that the containerd cache does not grow."""
        loaded_images = {value for name, value in vars(self).items() if name.endswith("_image")}
        prefixes = tuple(image.partition("@")[0] + "@" for image in loaded_images)
        outdated_images = [
            image for image in self.list_images() if image.startswith(prefixes) and image not in loaded_images
        ]
        manifests = [json.loads(self._run_ctr("content", "get", image.partition("@")[2])) for image in outdated_images]
        # containerd also lists each image under the digest of its config.
        config_digests = [manifest["config"]["digest"] for manifest in manifests]
        if outdated_images:
            command = self._build_ctr_command("images", "rm", *outdated_images, *config_digests)
            subprocess.run(command, capture_output=True)
