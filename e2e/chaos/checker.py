"""Checks that executions ran at most once and that their output is intact.

Each cell appends its name to a run log outside the sandbox, then prints numbered lines that contain its name.
"""

import json
import re
from collections import Counter, defaultdict

_CELL_TEMPLATE = """# {name} {line_count}
import time
with open({run_log_path!r}, "a") as run_log: run_log.write("{name}\\n")
for index in range({line_count}): print("{name}", index, flush=True); time.sleep({delay_seconds})"""
_ALLOWED_RUN_COUNTS = {"Completed": (1,), "Cancelled": (0,), "Lost": (0, 1)}


def _get_run_log_path(deployment):
    return deployment.root / "cell-runs"


def build_cell_code(deployment, name, line_count, delay_seconds):
    run_log_path = str(_get_run_log_path(deployment))
    return _CELL_TEMPLATE.format(
        run_log_path=run_log_path, name=name, line_count=line_count, delay_seconds=delay_seconds
    )


def find_execution_problems(deployment, client_results):
    """Yields a message for each inconsistency between the run log, the database and `client_results`.

    `client_results` maps a cell's name to the (phase, text) that its client received, or to None if it timed out.
    """
    run_counts = Counter(_get_run_log_path(deployment).read_text().split())
    texts_by_execution_id, row_counts = defaultdict(str), Counter()
    output_query = "select execution_id, data from events where kind = 'output' order by session_id, id"
    for event in deployment.run_sql(output_query):
        texts_by_execution_id[event["execution_id"]] += json.loads(event["data"]).get("text", "")

    for execution_id, phase, code in deployment.run_sql("select id, phase, code from executions"):
        name, line_count = re.match(r"# (\S+) (\d+)", code.decode()).groups()
        row_counts[name] += 1
        full_text = "".join(f"{name} {index}\n" for index in range(int(line_count)))
        text = texts_by_execution_id.pop(execution_id, "")
        if phase not in _ALLOWED_RUN_COUNTS:
            yield f"cell {name} has the unexpected phase {phase}"
        elif run_counts[name] not in _ALLOWED_RUN_COUNTS[phase]:
            yield f"cell {name} is {phase}, but ran {run_counts[name]} times"
        elif not (text == full_text if phase == "Completed" else full_text.startswith(text)):
            yield f"cell {name} has output that is missing, duplicated or from another cell"
        elif client_results.get(name, (phase, text)) != (phase, text):
            yield f"cell {name} is {phase} with output {text!r}, but its client received {client_results[name]}"

    for name in {*client_results, *run_counts}:
        if row_counts[name] != 1:
            yield f"cell {name} has {row_counts[name]} rows in executions; expected 1"
    yield from (f"output belongs to no execution: {text[:80]!r}" for text in texts_by_execution_id.values() if text)
    # The injected faults can end a generation only for these two reasons.
    reason_query = "select reason from generations where reason not in ('KernelExited', 'SandboxLost')"
    for row in deployment.run_sql(reason_query):
        yield f"a generation ended with the unexpected reason {row['reason']}"


def list_remaining_resources(deployment):
    """Returns the directories, rows and Kubernetes resources that should be gone once all sessions are deleted."""
    local_directory = deployment.root / "local"
    paths = [str(path) for path in (*local_directory.glob("sandboxes/*/*"), *local_directory.glob("volumes/*"))]
    query = "select id from sandboxes where gone_at is null union all select id from volumes where gone_at is null"
    rows = [f"row {row['id']}" for row in deployment.run_sql(query)]
    return paths + rows + deployment.kubectl("get", "runtimesessions,executions", "-o", "name").split()
