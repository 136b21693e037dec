"""Publishes gauges and log lines from database rows. It runs only on the leader, so nothing is counted twice.

Any process can start or end a generation through the database, so only the rows show all transitions.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from itertools import product
from typing import get_args

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kernelyard_operator import metrics
from kernelyard_operator.error_handling import CONTROLLER, isolate_internal_errors
from kernelyard_operator.settings import OperatorSettings
from kernelyard_store.db.database import Database
from kernelyard_store.errors import DatabaseUnavailableError
from kernelyard_store.maintenance import statistics
from kernelyard_store.sessions.models import SessionPhase

log = logging.getLogger(__name__)

# A sandbox can report any reason. To bound the label's values, reasons outside this list are counted as Other.
_FAILURE_REASONS = (
    *("OutOfMemory", "KernelExited", "InterruptIgnored", "SandboxLost", "Evicted", "Drained", "NodeLost"),
    *("StartTimeout", "ImagePullFailed", "Unschedulable", "QuotaExceeded", "EgressNotEnforced", "ProtocolViolation"),
    *("EgressTightened", "ProtocolMismatch", "DatabaseRewound", "InternalError", "Other"),
)
_FAILURE_WINDOW = timedelta(minutes=15)
# By object type: the gauge's name, its description, its label, and the label's values.
_COUNT_GAUGES: dict[str, tuple[str, str, str, Iterable[str]]] = {
    "sessions": ("sessions", "Sessions that are not deleted.", "phase", get_args(SessionPhase)),
    "executions": ("executions", "Executions that have not ended.", "phase", ("Queued", "Running")),
    "sandboxes": (
        "sandboxes",
        "Sandboxes that have not been deleted.",
        "state",
        ("warming", "warm", "claimed", "released"),
    ),
    "failures": (
        "recent_generation_failures",
        "Generations that failed in the last 15 minutes.",
        "reason",
        _FAILURE_REASONS,
    ),
}
_AGE_GAUGES = {
    ("sessions", "Starting"): ("oldest_starting_seconds", "The age of the oldest generation that is starting."),
    ("sandboxes", "released"): ("oldest_released_sandbox_seconds", "The age of the oldest pending sandbox deletion."),
    ("volumes", "released"): ("oldest_released_volume_seconds", "The age of the oldest pending volume deletion."),
}
# A row's timestamp is the start of its transaction, so the row can become visible this much later.
_COMMIT_LAG_SECONDS = 2


def build_gauges(counts: list[statistics.ObjectCount], workspaces: list[str]) -> Iterable[GaugeMetricFamily]:
    """Yields every series, with the value 0 where no row matches."""
    totals: Counter[tuple[str, str, str]] = Counter()
    for row in counts:
        label_value = "Other" if row.object_type == "failures" and row.state not in _FAILURE_REASONS else row.state
        totals[row.object_type, row.workspace, label_value] += row.object_count
    for object_type, (name, description, label, label_values) in _COUNT_GAUGES.items():
        gauge = GaugeMetricFamily(f"kernelyard_{name}", description, labels=["workspace", label])
        for workspace, label_value in product(workspaces, label_values):
            gauge.add_metric([workspace, label_value], totals[object_type, workspace, label_value])
        yield gauge
    ages: dict[tuple[str, str, str], float | None] = {
        (row.workspace, row.object_type, row.state): row.oldest_age_seconds for row in counts
    }
    for key, (name, description) in _AGE_GAUGES.items():
        gauge = GaugeMetricFamily(f"kernelyard_{name}", description, labels=["workspace"])
        for workspace in workspaces:
            gauge.add_metric([workspace], ages.get((workspace, *key)) or 0)
        yield gauge


class MetricsCollector(Collector):
    def __init__(self, settings: OperatorSettings, db: Database) -> None:
        self._settings, self._db = settings, db
        self._gauges: list[GaugeMetricFamily] = []
        self._logged_transitions: set[tuple[object, ...]] = set()
        self._last_read_at = time.monotonic()

    def collect(self) -> Iterable[GaugeMetricFamily]:
        return self._gauges

    async def run_collection_loop(self) -> None:
        REGISTRY.register(self)
        try:
            while True:
                with suppress(DatabaseUnavailableError), isolate_internal_errors(CONTROLLER, controller="metrics"):
                    await self._log_new_transitions()
                with suppress(DatabaseUnavailableError), isolate_internal_errors(CONTROLLER, controller="metrics"):
                    self._gauges = list(
                        build_gauges(
                            await statistics.count_objects(self._db, _FAILURE_WINDOW), self._settings.workspaces
                        )
                    )
                await asyncio.sleep(self._settings.report_seconds)
        finally:
            REGISTRY.unregister(self)

    async def _log_new_transitions(self) -> None:
        now = time.monotonic()
        transitions = await statistics.list_generation_transitions(
            self._db, timedelta(seconds=now - self._last_read_at + _COMMIT_LAG_SECONDS)
        )
        for transition in transitions:
            if (transition.kind, transition.sandbox_id) not in self._logged_transitions:
                _record_transition(transition)
        self._logged_transitions = {(transition.kind, transition.sandbox_id) for transition in transitions}
        self._last_read_at = now


def _record_transition(transition: statistics.GenerationTransition) -> None:
    fields = {
        "at": transition.occurred_at,
        "workspace": transition.workspace,
        "session": transition.session_id,
        "session_name": transition.session_name,
        "generation": transition.generation,
        "sandbox": transition.sandbox_id,
        "seconds": transition.elapsed_seconds,
    }
    if transition.kind == "ended":
        log.log(
            logging.WARNING if transition.failed else logging.INFO,
            "generation ended",
            extra=fields | {"reason": transition.reason},
        )
        return
    log.info("generation %s", transition.kind, extra=fields)
    if transition.kind == "ready":
        metrics.START_SECONDS.labels(transition.workspace).observe(transition.elapsed_seconds)
