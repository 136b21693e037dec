"""Rejects profiles that could give their sandboxes the platform's credentials or network identity."""

from kernelyard_crds.profile import ProfileSpec
from kernelyard_operator.errors import PermanentProviderError

_PLATFORM_LABEL = ("app.kubernetes.io/name", "kernelyard")
_ALLOWED_VALUE_SOURCES = {"fieldRef", "resourceFieldRef"}
_ALLOWED_VOLUME_KEYS = {"name", "emptyDir", "downwardAPI"}


def check_platform_access(workspace: str, spec: ProfileSpec, platform_namespace: str | None) -> None:
    """Raises PermanentProviderError if `spec` has the platform's label or could reference its credentials.

    A pod can reference only objects in its own namespace, so the second check applies only to `platform_namespace`.
    """
    if _PLATFORM_LABEL in spec.labels.items():
        raise PermanentProviderError(
            "PlatformAccess", "The label {}={} is reserved for the platform's own pods.".format(*_PLATFORM_LABEL)
        )
    if workspace != platform_namespace:
        return
    field_values = {
        "serviceAccountName": spec.service_account_name,
        "env.valueFrom": any(set(variable.value_from or ()) - _ALLOWED_VALUE_SOURCES for variable in spec.env),
        "volumes": any(set(volume) - _ALLOWED_VOLUME_KEYS for volume in spec.volumes),
    }
    if fields := [field for field, value in field_values.items() if value]:
        raise PermanentProviderError(
            "PlatformAccess",
            (
                f'The workspace "{workspace}" is the platform\'s own namespace, where {" and ".join(fields)} could '
                "reference its credentials. Put the profile in another workspace."
            ),
        )
