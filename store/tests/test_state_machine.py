"""Applies seeded random sequences of operations, including writes with stale leases, and checks the invariants."""

import asyncio
from contextlib import suppress
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from store_helpers import (
    ADMIN,
    create_profile,
    submit_cell,
)

from kernelyard_store.db.database import Database
from kernelyard_store.db.migrations import migrate_database
from kernelyard_store.errors import RequestError, StaleLeaseError
from kernelyard_store.sessions import deadlines
from kernelyard_store.sessions.lifecycle import apply_session_action, create_session
from kernelyard_store.workers import leases
from kernelyard_store.workers.models import ValidatedRecord
from kernelyard_store.workers.replicas import record_replica_heartbeat


class SessionStateMachine(RuleBasedStateMachine):
    def __init__(self, run_coroutine, db):
        super().__init__()
        self.run_coroutine, self.db, self.session_name = run_coroutine, db, uuid4().hex
        self.session_id = run_coroutine(create_session(db, ADMIN, self.session_name))[0].id
        self.lease, self.stale_leases = None, []
        self.accepted_ids, self.dispatched_ids, self.completed_ids = [], set(), set()
        self.previous_events = {}
        self.replace_replica()

    def fetch_session_rows(self, query):
        return self.run_coroutine(self.db.fetch_rows(query, self.session_id))

    def acquire_lease(self):
        if self.lease:
            self.stale_leases.append(self.lease)
        assignment = self.run_coroutine(leases.read_assignment(self.db, self.session_id, replica_id=self.replica_id))
        self.sent_position = 0
        self.lease, self.last_record = (
            (leases.GenerationLease(self.db, self.replica_id, assignment), assignment.last_record)
            if assignment
            else (None, 0)
        )
        if self.lease:
            self.run_coroutine(self.lease.mark_reachable("boot"))

    @rule()
    def replace_replica(self):
        self.replica_id = uuid4()
        self.run_coroutine(self.db.fetch_rows("delete from replicas"))
        self.run_coroutine(record_replica_heartbeat(self.db, self.replica_id, address="here", lease_seconds=3600))
        self.acquire_lease()

    @rule(cell_count=st.integers(1, 3), should_dispatch=st.booleans())
    def submit_cells(self, cell_count, should_dispatch):
        with suppress(RequestError):
            for _ in range(cell_count):
                self.accepted_ids.append(self.run_coroutine(submit_cell(self.db, ADMIN, self.session_name, "1")))
            if not self.lease:
                self.acquire_lease()
            if should_dispatch:
                batch = self.run_coroutine(
                    self.lease.dispatch_executions(last_record=self.last_record, sent_position=self.sent_position)
                )
                for execution in batch.executions:
                    self.dispatched_ids.add(execution.id)
                    assert execution.position > self.sent_position
                    self.sent_position = execution.position

    @rule()
    def mark_reachable(self):
        if self.lease:
            self.run_coroutine(self.lease.mark_reachable("boot"))

    @rule()
    def complete_execution(self):
        query = "select id from executions where session_id = $1 and ended_at is null and dispatched_at is not null"
        for (execution_id,) in self.fetch_session_rows(f"{query} order by position limit 1"):
            records = {"started": "", "output": f'"{execution_id}"', "ended": '{"phase": "Completed"}'}
            validated_records = [ValidatedRecord(kind, execution_id, body, 1) for kind, body in records.items()]
            self.run_coroutine(self.lease.commit_records(last_record=self.last_record, records=validated_records))
            with pytest.raises(StaleLeaseError):
                self.run_coroutine(self.lease.commit_records(last_record=self.last_record, records=validated_records))
            self.last_record += len(validated_records)
            self.completed_ids.add(execution_id)

    @rule(action=st.sampled_from(["restart", "pause", "resume", "interrupt", "fail"]))
    def apply_action(self, action):
        with suppress(RequestError):
            if action != "fail":
                self.run_coroutine(apply_session_action(self.db, ADMIN, self.session_name, action=action))
            elif self.lease:
                self.run_coroutine(self.lease.fail_generation(reason="KernelExited", message="It ended."))
        self.run_coroutine(leases.increment_epoch(self.db, self.session_id, replica_id=self.replica_id))
        self.acquire_lease()

    @rule()
    def cull_kernel(self):
        unfinished_rows = self.fetch_session_rows("select from executions where session_id = $1 and ended_at is null")
        assert self.run_coroutine(
            deadlines.cull_session(self.db, self.session_id, min_idle_seconds=0, include_protected=False)
        ) == bool(self.lease and not unfinished_rows)
        self.run_coroutine(leases.increment_epoch(self.db, self.session_id, replica_id=self.replica_id))
        self.acquire_lease()

    @rule()
    def write_with_stale_leases(self):
        for stale_lease in self.stale_leases[-2:]:
            record = ValidatedRecord("output", None, "{}", 1)
            for write in (
                stale_lease.dispatch_executions(last_record=0, sent_position=0),
                stale_lease.commit_records(last_record=self.last_record, records=[record]),
                stale_lease.fail_generation(reason="Late", message=""),
            ):
                with pytest.raises(StaleLeaseError):
                    self.run_coroutine(write)

    @invariant()
    def check_execution_phases(self):
        rows = self.fetch_session_rows(
            """select e.id, phase, g.ended_at, dispatched_at from executions e join generations g
            on (g.session_id, number) = (e.session_id, generation) where e.session_id = $1 order by position"""
        )
        assert [row["id"] for row in rows] == self.accepted_ids
        for execution_id, phase, generation_ended_at, dispatched_at in rows:
            assert dispatched_at or execution_id not in self.dispatched_ids
            if execution_id in self.completed_ids:
                assert phase == "Completed"
            elif dispatched_at:
                assert phase == ("Lost" if generation_ended_at else "Queued")
            else:
                assert phase == "Cancelled" or (phase == "Queued" and not generation_ended_at)

    @invariant()
    def check_event_stream(self):
        events = {
            row["id"]: row for row in self.fetch_session_rows("select * from events where session_id = $1 order by id")
        }
        assert list(events) == list(range(1, len(events) + 1))
        assert self.previous_events.items() <= events.items()
        self.previous_events = events
        outputs = [(row["execution_id"], row["data"]) for row in events.values() if row["kind"] == "output"]
        assert outputs == [
            (execution_id, f'"{execution_id}"')
            for execution_id in self.accepted_ids
            if execution_id in self.completed_ids
        ]


def test_the_invariants_hold_in_any_order(store_settings):
    with asyncio.Runner() as runner:
        runner.run(migrate_database(store_settings))
        database_context = Database.open(store_settings)
        db = runner.run(database_context.__aenter__())
        try:
            runner.run(create_profile(db))
            hypothesis_settings = settings(
                max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
            )
            run_state_machine_as_test(
                seed(1)(lambda: SessionStateMachine(runner.run, db)), settings=hypothesis_settings
            )
        finally:
            runner.run(database_context.__aexit__(None, None, None))
