"""A long-running cell that verifies that a fault neither restarts its kernel nor loses or duplicates its output."""

from contextlib import contextmanager

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until

_CODE_TEMPLATE = """import os, time
line_count = 0
while not os.path.exists({stop_path!r}):
    print(line_count, flush=True); line_count += 1; time.sleep(0.02)
open({stop_path!r}, "w").write("stopped")
run_count += 1"""


class CountingCell:
    """Prints consecutive numbers in a local sandbox until `stop_counting` is called."""

    def __init__(self, deployment, session_name):
        self._stop_path = deployment.root / make_unique_name("stop")
        self.execution = deployment.client.submit(session_name, _CODE_TEMPLATE.format(stop_path=str(self._stop_path)))

    def stop_counting(self):
        """Returns once the loop has ended. It uses only a file, so it also works while the servers are down."""
        self._stop_path.touch()
        wait_until(self._stop_path.read_text, description="the counting cell to stop")


@contextmanager
def run_counting_cell(deployment, session_name):
    """Yields a running CountingCell. On exit, asserts that it ran once, on one kernel, and stored each line once."""
    client = deployment.client
    initial_generation = client.run(session_name, "run_count = 0").generation
    cell = CountingCell(deployment, session_name)
    wait_until(lambda: client.get_execution(cell.execution.id).text, description="the counting cell's first output")
    yield cell
    cell.stop_counting()
    execution, counters = client.wait(cell.execution.id), client.run(session_name, "print(run_count, line_count)")
    lines = execution.text.split()
    assert (execution.phase, lines) == ("Completed", [str(index) for index in range(len(lines))]), execution
    assert (counters.text, counters.generation) == (f"1 {len(lines)}\n", initial_generation), counters
