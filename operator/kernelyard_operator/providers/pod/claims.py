"""Manages the PersistentVolumeClaims that store sessions' files.

They have no owner reference, so a claim is deleted only when its row in `volumes` has `released_at`.
"""

import logging
from uuid import UUID

from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import (
    CLAIMS,
    INSTALLATION_LABEL,
    SESSION_ID_LABEL,
    KubeObject,
    get_label,
    is_deleting,
)
from kernelyard_operator.errors import PermanentProviderError, TransientProviderError
from kernelyard_operator.providers.conventions import build_session_labels, format_volume_name
from kernelyard_operator.providers.interface import Sandbox
from kernelyard_operator.providers.pod import manifests
from kernelyard_store.compute.volumes import VolumeRow

log = logging.getLogger(__name__)


class ClaimManager:
    def __init__(self, kube_client: CachedClient, installation_id: UUID) -> None:
        self._kube_client, self._installation_id = kube_client, installation_id

    async def fetch_claim(self, workspace: str, volume_id: UUID | None) -> KubeObject | None:
        if volume_id is None:
            return None
        return await self._kube_client.fetch_object(CLAIMS, workspace, format_volume_name(volume_id))

    def _has_matching_labels(self, claim: KubeObject, session_id: UUID | None) -> bool:
        """Returns whether the claim is this installation's, and is either unlabelled or labelled with `session_id`.

        After a database restore, a row can describe a claim as warm although a session has used it.
        """
        is_own_claim = get_label(claim, INSTALLATION_LABEL) == str(self._installation_id)
        return is_own_claim and get_label(claim, SESSION_ID_LABEL) in (None, str(session_id))

    async def ensure_claim(self, sandbox: Sandbox, volume_id: UUID) -> None:
        name, claim = format_volume_name(volume_id), await self.fetch_claim(sandbox.workspace, volume_id)
        if sandbox.is_volume_used and (claim is None or is_deleting(claim) or claim["status"]["phase"] == "Lost"):
            advice = "Restore it, or delete the session to start without its files."
            raise PermanentProviderError("VolumeLost", f"The session's PersistentVolumeClaim {name} is lost. {advice}")
        if claim is None:
            await self._kube_client.create_object(
                CLAIMS, manifests.build_claim(sandbox, volume_id, self._installation_id)
            )
            return
        claim = await self.label_claim(sandbox, claim)
        if _is_stale_unbound(claim, sandbox):
            # The claim is empty. Its storage class and size are immutable, so it is recreated from the current profile.
            await self._kube_client.delete_object(CLAIMS, claim, preconditions=_build_preconditions(claim))
        elif not is_deleting(claim):
            return
        raise TransientProviderError("VolumeUnbound", f"The unused PersistentVolumeClaim {name} is being recreated.")

    async def label_claim(self, sandbox: Sandbox, claim: KubeObject) -> KubeObject:
        """Labels the claim with the sandbox's session."""
        if not self._has_matching_labels(claim, sandbox.session_id):
            name = claim["metadata"]["name"]
            raise PermanentProviderError(
                "VolumeConflict", f"PersistentVolumeClaim {name} has another session's files. Create a new session."
            )
        if get_label(claim, SESSION_ID_LABEL) or sandbox.session_id is None:
            return claim
        return await self._kube_client.patch_object(
            CLAIMS, claim, {"metadata": {"labels": build_session_labels(sandbox)}}
        )

    async def delete_claim(self, volume: VolumeRow) -> bool:
        if (claim := await self.fetch_claim(volume.workspace, volume.id)) is None:
            return True
        if not self._has_matching_labels(claim, volume.session_id):
            log_fields = {"workspace": volume.workspace, "claim": claim["metadata"]["name"]}
            log.warning("not deleting a claim whose labels do not match its row", extra=log_fields)
            return True
        if not is_deleting(claim):
            await self._kube_client.delete_object(CLAIMS, claim, preconditions=_build_preconditions(claim))
        return False


def _is_stale_unbound(claim: KubeObject, sandbox: Sandbox) -> bool:
    """Returns whether the claim was created for an earlier sandbox, and was never bound or used."""
    creator_id = claim["metadata"].get("annotations", {}).get(manifests.MADE_FOR_ANNOTATION)
    return creator_id != str(sandbox.id) and not sandbox.is_volume_used and not claim["spec"].get("volumeName")


def _build_preconditions(claim: KubeObject) -> KubeObject:
    return {name: claim["metadata"][name] for name in ("uid", "resourceVersion")}
