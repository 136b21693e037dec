"""A pod with unrestricted egress skips the enforcement probe, so it must stop once its profile restricts egress."""

import pytest
from store_helpers import (
    ANN,
    create_profile,
)

from kernelyard_crds.profile import ProfileSpec
from kernelyard_store.compute import egress_rules
from kernelyard_store.sessions.lifecycle import create_session

IMAGE = f"registry.example.com/runtime@sha256:{'a' * 64}"


async def apply_profile(db, profile, *, should_write_profile=True, **rules):
    """Writes the egress rules and then the profile's row, in the same order as the operator."""
    spec = ProfileSpec(image=IMAGE, egress=rules)
    await egress_rules.upsert_egress_rules(db, "team", profile, rules=spec.egress.model_dump(mode="json"))
    if should_write_profile:
        await create_profile(db, profile, spec)


@pytest.mark.parametrize("is_created_during_update", [False, True])
async def test_only_the_unverified_sandboxes_of_the_restricted_profile_fail(db, is_created_during_update):
    await apply_profile(db, "default")
    await create_session(db, ANN, "verified")
    for profile in ("default", "other"):
        await apply_profile(db, profile, unrestricted=True)
        await create_session(db, ANN, profile, profile=profile)
    await apply_profile(db, "other", unrestricted=True)
    await apply_profile(db, "default", should_write_profile=not is_created_during_update, internet=True)
    if is_created_during_update:
        await db.fetch_rows("select record_sandbox_status(id, true, 'address', null, null) from sandboxes")
    reasons = dict(await db.fetch_rows("select name, reason from sessions"))
    assert reasons == {"verified": None, "default": "EgressTightened", "other": None}
