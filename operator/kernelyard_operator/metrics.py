"""Each replica's Prometheus metrics. Every label takes its values from the settings or from a fixed list."""

from prometheus_client import Counter, Gauge, Histogram

LEADER = Gauge("kernelyard_leader", "1 on the replica that runs the controllers.")
DATABASE_UP = Gauge("kernelyard_database_up", "1 while the replica can renew its lease in the database.")
WORKER_SESSIONS = Gauge("kernelyard_worker_sessions", "Sessions whose workers run on this replica.")
EXECUTIONS_ENDED = Counter(
    "kernelyard_executions_ended", "Executions whose end a sandbox reported.", ["workspace", "phase"]
)
OUTPUT_BYTES = Counter("kernelyard_output_bytes", "Bytes of output committed to the database.", ["workspace"])
RECONCILE_SECONDS = Histogram(
    "kernelyard_reconcile_seconds",
    "The duration of each reconcile.",
    ["controller"],
    buckets=(0.01, 0.05, 0.25, 1, 5, 15),
)
RECONCILE_ERRORS = Counter(
    "kernelyard_reconcile_errors", "Failed reconciles, excluding write conflicts and database outages.", ["controller"]
)
START_SECONDS = Histogram(
    "kernelyard_generation_start_seconds",
    "Time from the start of a generation until its kernel is ready.",
    ["workspace"],
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600),
)
