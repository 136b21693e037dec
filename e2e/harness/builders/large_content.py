"""Creates cells with 60 MB of output and long queues, and measures the API's memory, for tests and benchmarks."""

import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil

from harness.builders.notebooks import build_ipynb

OUTPUT_BYTES = 60_000_000
DISPLAY_COUNT = 50_000
LARGE_CELLS = {
    "stream": "for _ in range(600): print(('x' * 99 + '\\n') * 1000, end='')",
    "displays": f"for n in range({DISPLAY_COUNT}): display({{'text/plain': f'{{n:01000}}'}}, raw=True)",
    "artifact": f"display({{'text/html': ('y' * 99 + '\\n') * {OUTPUT_BYTES // 100}}}, raw=True)",
    # Clears, prints one 60 MB line, updates a display, then overwrites the line's start with a carriage return.
    "overwritten": f"""from IPython.display import clear_output
print('cleared'); clear_output(wait=True)
bar = display('0%', display_id=True)
for _ in range({OUTPUT_BYTES // 100_000}): print('z' * 100_000, end='')
bar.update('100%')
print('\\rdone')""",
}


def run_large_notebook(client):
    """Returns the notebook's id, its session, and the id of each execution by its name in LARGE_CELLS."""
    notebook_id = client.notebooks.import_ipynb(build_ipynb(*LARGE_CELLS.values(), "pass")).id
    run = client.notebooks.run(notebook_id)
    assert client.wait(run.executions[-1]).phase == "Completed"
    executions = dict(zip(LARGE_CELLS, run.executions, strict=False))
    return SimpleNamespace(id=notebook_id, session=run.session, executions=executions)


def queue_cells(client, notebook_count, cell_count):
    """Queues `notebook_count` times `cell_count` cells behind one that sleeps, and returns their session's name."""
    notebook_id = client.notebooks.import_ipynb(build_ipynb(*["1"] * cell_count)).id
    session = client.notebooks.open_session(notebook_id).name
    client.run(session, "0")
    client.submit(session, "import time; time.sleep(3600)")
    for _ in range(notebook_count):
        client.notebooks.run(notebook_id)
    return session


@contextmanager
def measure_peak_memory(pid):
    """Yields an object whose `mib` is the peak memory of the process and its descendants, shared pages counted once."""
    peak, stop_event, root_process = SimpleNamespace(mib=0), threading.Event(), psutil.Process(pid)

    def sample_memory():
        while not stop_event.wait(0.1):
            with suppress(psutil.Error):
                descendant_bytes = sum(child.memory_full_info().pss for child in root_process.children(recursive=True))
                peak.mib = max(peak.mib, (root_process.memory_info().rss + descendant_bytes) >> 20)

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield peak
    finally:
        stop_event.set()
        sampler.join()


def list_worker_processes(api):
    """Returns the API's worker processes, which are the children of its multiprocessing fork server."""
    return [worker for child in psutil.Process(api.process.pid).children() for worker in child.children()]
