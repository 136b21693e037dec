"""`kernelyard hook`. These commands connect to Kubernetes with the pod's ServiceAccount, or with KUBECONFIG."""

from collections.abc import Awaitable, Callable
from typing import Annotated
lazy import asyncio
lazy import json

import typer

from kernelyard.errors import KernelyardError
lazy from kernelyard_operator.cluster.cached_client import CachedClient
lazy from kernelyard_operator.cluster.client import KubernetesClient
lazy from kernelyard_operator.errors import KubernetesError
lazy from kernelyard_operator.hooks import install, uninstall

commands = typer.Typer(help="Run the steps of the Helm chart's hooks.", no_args_is_help=True)

WorkspacesArgument = Annotated[list[str], typer.Argument(help="The workspaces' namespaces.")]
BindingOption = Annotated[
    str, typer.Option(envvar="KERNELYARD_HELD_BINDING", help="The name of the chart's release RoleBinding.")
]
KeepSandboxesOption = Annotated[bool, typer.Option(help="Leave the sandboxes running.")]


def _run_with_cluster(operation: Callable[[CachedClient], Awaitable[None]]) -> None:
    async def connect_and_run() -> None:
        async with KubernetesClient.open() as client:
            await operation(CachedClient(client))

    try:
        asyncio.run(connect_and_run())
    except KubernetesError as error:
        raise KernelyardError(str(error)) from error


@commands.command("key")
def ensure_sandbox_key(
    namespace: Annotated[str, typer.Argument(help="The Helm release's namespace.")],
    secret: Annotated[str, typer.Argument(help="The Secret's name.")],
    field: Annotated[str, typer.Argument(help="The Secret's field that holds the key.")],
    existing_key: Annotated[str, typer.Option("--known", envvar="KERNELYARD_SANDBOX_KEY", hidden=True)] = "",
) -> None:
    """Create the Secret with the key for sandbox tokens. An existing Secret is kept."""
    # If the pod already has the key, the operator can start while the Kubernetes API is unavailable.
    if not existing_key:
        _run_with_cluster(lambda client: install.ensure_key(client, namespace, secret, field))


@commands.command("profiles")
def apply_profiles(
    declared: Annotated[
        str, typer.Option(envvar="KERNELYARD_PROFILES", help="Profile specs by workspace and name, as JSON.")
    ],
) -> None:
    """Apply the chart's profiles. Profiles that were removed from the chart are deleted."""
    try:
        specs_by_workspace = json.loads(declared)
    except ValueError as error:
        raise typer.BadParameter(f"the value is not valid JSON: {error}", param_hint="--declared") from None
    _run_with_cluster(lambda client: install.apply_profiles(client, specs_by_workspace))


@commands.command("release")
def release_workspaces(
    workspaces: WorkspacesArgument,
    binding: BindingOption,
    keep_sandboxes: KeepSandboxesOption = False,
    served: Annotated[str, typer.Option(envvar="KERNELYARD_WORKSPACES", hidden=True)] = "[]",
) -> None:
    """Clean up workspaces that were removed from the chart.

    Stops their sandboxes and removes Kernelyard's finalizers. Files are kept.
    """
    if served_workspaces := sorted(set(workspaces) & set(json.loads(served))):
        raise KernelyardError(
            f"This operator still serves {', '.join(served_workspaces)}, so nothing was changed. "
            "First remove each from the chart's `workspaces` value, and run `helm upgrade`."
        )
    _run_with_cluster(lambda client: uninstall.release_workspaces(client, workspaces, binding, keep_sandboxes))


@commands.command("uninstall")
def release_after_uninstall(
    workspaces: WorkspacesArgument,
    namespace: Annotated[str, typer.Option(help="The Helm release's namespace.")],
    deployment: Annotated[str, typer.Option(help="The name of the operator's Deployment.")],
    selector: Annotated[str, typer.Option(help="The label selector of the operator's pods.")],
    binding: BindingOption,
    keep_sandboxes: KeepSandboxesOption = False,
) -> None:
    """Clean up every workspace, if the operator has been deleted."""

    async def release_if_operator_deleted(client: CachedClient) -> None:
        # `helm template | kubectl apply` also runs this hook, during an installation.
        if await uninstall.wait_for_operator_removal(client, namespace, deployment, selector):
            await uninstall.release_workspaces(client, workspaces, binding, keep_sandboxes)
        else:
            print("The operator is still installed, so nothing was changed.")

    _run_with_cluster(release_if_operator_deleted)
