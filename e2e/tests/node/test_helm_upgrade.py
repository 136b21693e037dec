"""`helm upgrade` from each released version to the current code, then `helm rollback`, while cells print."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.builders.wheels import build_wheel
from harness.deployments.helm_release import HelmRelease
from harness.polling import wait_until
from harness.releases.source_trees import WORK_TREE
from kernelyard_store.db.routines import ROUTINES_VERSION

COUNTER_CODE = """import os, time
line_count = 0
while not os.path.exists('stop-counter'):
    print(line_count, flush=True)
    line_count += 1
    time.sleep(0.02)"""
PYTHON_VERSION_CODE = "import sysconfig; print(sysconfig.get_python_version())"
FUNCTIONS_QUERY = """select oid::regprocedure::text, pg_get_functiondef(oid), prorettype = 'trigger'::regtype
    from pg_proc where pronamespace = current_schema()::regnamespace"""


@pytest.fixture
def release(node, released_tree):
    helm_release = HelmRelease(node, released_tree)
    try:
        helm_release.install_chart()
        yield helm_release
    finally:
        helm_release.uninstall_chart()
        # The chart replaced the cluster's CRDs, which other tests share.
        node.install_crds()


def run_cell(client, session_name, code):
    execution = client.run(session_name, code)
    assert execution.phase == "Completed", execution
    return execution.text.strip()


class CounterCell:
    """A cell that prints consecutive numbers in its own session, and a reader that follows its events."""

    def __init__(self, client, session_name, executor):
        self._client, self._session_name, self._streamed_chunks = client, session_name, []
        self._execution = client.submit(session_name, COUNTER_CODE)
        self._reader = executor.submit(self._read_stream)
        self.wait_for_more_output()

    def _read_stream(self):
        for event in self._client.stream(self._execution):
            if event.kind == "output":
                self._streamed_chunks.append(event.data["text"])

    def wait_for_more_output(self):
        chunk_count = len(self._streamed_chunks)
        wait_until(lambda: len(self._streamed_chunks) > chunk_count or self._reader.done(), 120, "counter output")
        assert not self._reader.done(), (self._reader.result(), self._client.get_execution(self._execution.id).message)

    def stop_and_check_output(self):
        self._client.files.write(self._session_name, "stop-counter", "")
        self._reader.result(timeout=120)
        line_count = int(run_cell(self._client, self._session_name, "line_count"))
        expected_lines = [str(number) for number in range(line_count)]
        execution = self._client.get_execution(self._execution.id)
        assert execution.phase == "Completed"
        assert execution.text.splitlines() == expected_lines
        assert "".join(self._streamed_chunks).splitlines() == expected_lines
        assert self._client.get_session(self._session_name).generation == 1


def create_session(client, name, tree):
    """Checks that the session runs the runtime image of `tree`, and defines `cell_count` in its kernel."""
    client.create_session(name)
    assert run_cell(client, name, f"cell_count = 0; {PYTHON_VERSION_CODE}") == tree.python_version
    return name


def check_kernel_state(client, session_name, expected_cell_count):
    """Uses both paths to the sandbox: a recorded cell, and a relayed upload."""
    client.files.write(session_name, "increment", "1")
    code = "cell_count += int(open('increment').read()); os.remove('increment'); cell_count"
    assert run_cell(client, session_name, f"import os; {code}") == str(expected_cell_count)


def check_package_after_restart(client, session_name, tree):
    client.restart(session_name)
    code = f"import upgrade_test_package; {PYTHON_VERSION_CODE}"
    assert run_cell(client, session_name, code) == tree.python_version


def read_functions(release):
    """Returns the definitions of all database functions, and of the trigger functions alone, by signature."""
    rows = release.run_sql(FUNCTIONS_QUERY)
    return {row[0]: row[1] for row in rows}, {row[0]: row[1] for row in rows if row[2]}


def test_upgrade_and_rollback_lose_no_kernel_variable_or_output(node, release, released_tree):
    released_functions, released_trigger_functions = read_functions(release)
    # The client closes first, which ends the readers if an assertion fails.
    with ThreadPoolExecutor(2) as executor, release.create_client() as client:
        old_counter = CounterCell(client, create_session(client, "old-counter", released_tree), executor)
        create_session(client, "old", released_tree)
        check_kernel_state(client, "old", 1)
        create_session(client, "packages", released_tree)
        wheel_name, wheel_content = build_wheel("upgrade_test_package", 1)
        client.files.write("packages", wheel_name, wheel_content)
        run_cell(client, "packages", f"%pip install --quiet --no-index ./{wheel_name}")
        client.files.delete("packages", wheel_name)

        release.select_source_tree(WORK_TREE)
        release.upgrade_chart()
        release.wait_for_server_image(node.control_plane_image)

        _, current_trigger_functions = read_functions(release)
        assert any(ROUTINES_VERSION in definition for definition in current_trigger_functions.values())
        old_counter.wait_for_more_output()
        check_kernel_state(client, "old", 2)
        new_counter = CounterCell(client, create_session(client, "new-counter", WORK_TREE), executor)
        create_session(client, "new", WORK_TREE)
        check_kernel_state(client, "new", 1)
        check_package_after_restart(client, "packages", WORK_TREE)

        release.roll_back()
        release.wait_for_server_image(node.load_chart_images(released_tree)[0])

        functions, _ = read_functions(release)
        assert released_trigger_functions
        assert {signature: functions.get(signature) for signature in released_functions} == released_functions
        for counter in (old_counter, new_counter):
            counter.wait_for_more_output()
            counter.stop_and_check_output()
        check_kernel_state(client, "old", 3)
        check_kernel_state(client, "new", 2)
        check_kernel_state(client, create_session(client, "rolled-back", released_tree), 1)
        check_package_after_restart(client, "packages", released_tree)
