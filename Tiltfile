# The development loop: `kind create cluster --config kind.yaml`, then `tilt up`. The API is on http://127.0.0.1:8080.
config.define_string("runtime-image", usage="NAME@sha256:DIGEST from `make images`, which the cluster can pull")
runtime_image = config.parse().get("runtime-image", "")

packages = ["admin", "api", "client", "crds", "dev", "operator", "sidecar", "store"]
docker_build(
    "kernelyard",
    ".",
    dockerfile="Containerfile",
    only=packages + ["pyproject.toml", "README.md"],
    ignore=["**/tests", "**/__pycache__"],
)
docker_build("kernelyard-proxy", ".", dockerfile="proxy-image/Containerfile", only=["proxy-image"])

k8s_yaml("dev/postgres.yaml")
values = ["runtimeImage=" + runtime_image, "egress.proxy.enabled=true"]
k8s_yaml(helm("charts/kernelyard", name="kernelyard", namespace="kernelyard", set=values))

# Tilt deploys Helm hooks as ordinary resources, so the uninstall hook is set not to start automatically.
k8s_resource("kernelyard-uninstall", auto_init=False, trigger_mode=TRIGGER_MODE_MANUAL)
k8s_resource("kernelyard-api", port_forwards="8080:8080", resource_deps=["postgres"])
k8s_resource("kernelyard-operator", resource_deps=["postgres"])
