"""The chart, installed on the test node with locally built images and the chart's own RBAC rules."""

import json

from harness.deployments.deployment import create_database, make_unique_name, run_sql
from harness.helm import build_image_values
from harness.polling import wait_until
from harness.releases.source_trees import WORK_TREE
from kernelyard import Client


class HelmRelease:
    """Serves `workspace`. `token` is also valid for `second_workspace`, which a test may add to `values`."""

    def __init__(self, node, tree=WORK_TREE):
        self.node, self.namespace, self.database = node, make_unique_name("system"), create_database(node.postgres)
        self.workspace, self.second_workspace = make_unique_name("ws"), make_unique_name("ws")
        self.database_url = node.postgres.build_url(self.database)
        node.create_namespace(self.namespace)
        url_option = f"--from-literal=url={node.build_pod_database_url(self.database)}"
        node.kubectl("-n", self.namespace, "create", "secret", "generic", "kernelyard-database", url_option)
        self.values = {
            "egress": {
                "resolver": {"peers": node.resolver_peers},
                "proxy": {"image": build_image_values(node.proxy_image)},
            },
            "workspaces": {self.workspace: {}},
            "profiles": {"default": {"preload": [], "timeouts": {"drain": "1s"}}},
        }
        self.select_source_tree(tree)

    def select_source_tree(self, tree):
        """Makes the next install or upgrade use the chart, the control plane image and the runtime image of `tree`."""
        control_plane_image, runtime_image = self.node.load_chart_images(tree)
        self.chart_directory = tree.root / "charts/kernelyard"
        self.values |= {"image": build_image_values(control_plane_image), "runtimeImage": runtime_image}

    def install_chart(self):
        """Also sets `address` (the API Service's cluster IP), `url` (forwarded to it) and `token`."""
        # The node already has the CRDs, which other tests use.
        self._deploy_chart("install", "--take-ownership", "--force-conflicts")
        self.address = self.node.get_resource("-n", self.namespace, "service", "kernelyard-api")["spec"]["clusterIP"]
        self.url = f"http://127.0.0.1:{self.node.forward_port(self.address, 80)}"
        workspace_options = ("-w", self.workspace, "-w", self.second_workspace)
        self.token = self.run_admin_command("token", "create", "analyst", *workspace_options).stdout.strip()

    def upgrade_chart(self):
        self._deploy_chart("upgrade")

    def _deploy_chart(self, helm_command, *extra_options):
        options = ("--namespace", self.namespace, "--values=-", "--wait", "--timeout=10m", *extra_options)
        self.node.run_helm(helm_command, "kernelyard", self.chart_directory, *options, stdin=json.dumps(self.values))
        self._wait_for_profiles()

    def roll_back(self):
        """Restores the previous Helm revision."""
        self.node.run_helm("rollback", "kernelyard", "--namespace", self.namespace, "--wait", "--timeout=10m")
        self._wait_for_profiles()

    def uninstall_chart(self):
        self.node.run_command("helm", "uninstall", "kernelyard", "--namespace", self.namespace, check=False)

    def _wait_for_profiles(self):
        for workspace in self.values["workspaces"]:
            self.node.kubectl("-n", workspace, "wait", "--for=condition=Ready", "kyp", "--all", "--timeout=120s")

    def list_server_pods(self, components=("api", "operator")):
        selector = f"--selector=app.kubernetes.io/component in ({','.join(components)})"
        return self.list_resources("pods", selector, namespace=self.namespace)

    def wait_for_server_image(self, image):
        """Waits until every API and operator pod runs `image`. Helm returns while old pods are still terminating."""

        def list_server_images():
            return {container["image"] for pod in self.list_server_pods() for container in pod["spec"]["containers"]}

        wait_until(lambda: list_server_images() == {image}, 120, f"all server pods to run {image}")

    def run_admin_command(self, *arguments, check=True):
        """Runs `kernelyard ARGUMENTS` in an operator pod."""
        kubectl_exec = ("kubectl", "-n", self.namespace, "exec", "deploy/kernelyard-operator", "-c", "operator", "--")
        return self.node.run_command(*kubectl_exec, "kernelyard", *arguments, check=check)

    def create_client(self, workspace=None):
        return Client(self.url, self.token, workspace or self.workspace)

    def list_resources(self, kinds, *options, namespace=None):
        return self.node.list_resources("-n", namespace or self.workspace, kinds, *options)

    def run_sql(self, query, *args):
        return run_sql(self.database_url, query, *args)
