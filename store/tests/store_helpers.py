"""Callers and helper functions that the store's tests share. No operator runs in these tests."""

import asyncio
from collections import Counter
from uuid import uuid4

from kernelyard_crds.profile import ProfileSpec
from kernelyard_operator.controllers.resources.profiles import build_profile_row
from kernelyard_store.compute.profiles import upsert_profile
from kernelyard_store.db.migrations import migrate_database
from kernelyard_store.executions.submission import submit_execution
from kernelyard_store.models import Caller, Idempotency
from kernelyard_store.notebooks.lifecycle import create_notebook
from kernelyard_store.notebooks.models import NotebookDocument
from kernelyard_store.policies import Limits

ADMIN = Caller("team", "admin", "admin")
ANN, BO, CY = (Caller("team", name, "member") for name in ("ann", "bo", "cy"))
KUBECTL = Caller.for_kubectl("team")


async def create_profile(db, name="default", spec=None):
    await upsert_profile(db, build_profile_row("team", name, spec or ProfileSpec(provider="local"), None))


async def store_limits(store_settings, **limits):
    settings = store_settings.model_copy(update={"limits": Limits.model_validate(limits)})
    await migrate_database(settings, with_limits=True)


def submit_cell(db, caller, session_name, code="pass", **options):
    return submit_execution(db, caller, session_name, execution_id=uuid4(), source=code, **options)


def create_code_notebook(db, caller, source_bytes):
    """Creates a notebook whose only block has the id "a" and `source_bytes` bytes of code."""
    document = NotebookDocument("{}", [("a", "code", b"x" * source_bytes, "{}", None, None)])
    return create_notebook(db, caller, title="Title", profile=None, document=document, idempotency=Idempotency())


async def count_accepted(attempts, expected_reason="QuotaExceeded"):
    """Runs (label, coroutine) pairs concurrently, and counts the successes by label.

    Asserts that every failure is a RequestError with `expected_reason`.
    """
    labels, coroutines = zip(*attempts, strict=True)
    results = await asyncio.gather(*coroutines, return_exceptions=True)
    reasons = {getattr(result, "reason", result) for result in results if isinstance(result, Exception)}
    assert reasons <= {expected_reason}
    return Counter(label for label, result in zip(labels, results, strict=True) if not isinstance(result, Exception))


async def get_total_rows_read(db):
    """`db` must have a single connection, because a connection can flush only its own statistics."""
    await db.fetch_value("select pg_stat_force_next_flush()")
    return await db.fetch_value(
        """select (select sum(seq_tup_read) from pg_stat_user_tables)
            + (select sum(idx_tup_read) from pg_stat_user_indexes)"""
    )
