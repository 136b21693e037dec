"""Detects that the database lost committed transactions, as after a restore from a backup, and repairs its state."""

from typing import Literal

import msgspec

from kernelyard_store.db.database import Database

ADMINISTRATOR_INSTRUCTIONS = (
    "A backup does not record later revocations, so recovery revokes API and personal tokens and unshares sessions.",
    "Create tokens with `kernelyard token create`. `kernelyard token reinstate ID...` reactivates those that you know "
    "were not revoked after the backup. OIDC sign-in still works, and owners can share their sessions again.",
    "Recovery cannot detect suspensions or deletions that were made after the backup. "
    "Check `kernelyard suspensions`, and repeat them.",
)


class RecoveryStep(msgspec.Struct):
    """One change that recovery made to one object."""

    workspace: str
    kind: Literal["execution", "session", "volume", "token"]
    name: str
    result: str


async def recover_database(
    db: Database, workspace: str | None = None, *, is_dry_run: bool = False
) -> list[RecoveryStep]:
    """Recovers `workspace`, or all workspaces if it is None. A dry run returns the same steps and rolls them back."""
    steps = await db.call_routine("recover_database", workspace=workspace, is_dry_run=is_dry_run)
    return msgspec.convert(steps, list[RecoveryStep])


async def check_watermark(
    db: Database, workspace: str, *, known_mark: int, should_advance: bool, monitored_workspaces: list[str]
) -> tuple[int, bool]:
    """Returns the current watermark, and whether it was below `known_mark`. If so, the workspace has been recovered.

    That recovery also revokes the tokens that belong to none of `monitored_workspaces`.
    """
    current_mark, is_rewound = await db.call_routine(
        "check_watermark",
        workspace=workspace,
        known_mark=known_mark,
        should_advance=should_advance,
        monitored_workspaces=monitored_workspaces,
    )
    return current_mark, is_rewound


async def record_local_stack_shutdown(db: Database) -> None:
    """Ends all generations, warm sandboxes and replica leases, whose processes ended with the previous local stack."""
    await db.fetch_rows(
        """select save_session(end_generation(sessions, false, 'Shutdown', 'The local stack was stopped.'))
        from sessions where worker_id is not null"""
    )
    await db.fetch_rows("select release_warm_sandbox(id) from sandboxes where session_id is null and gone_at is null")
    await db.fetch_rows("delete from replicas")
