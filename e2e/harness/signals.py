"""SIGTERM handling for the benchmark and chaos programs."""

import signal


def exit_on_sigterm():
    """Makes SIGTERM raise SystemExit in the main thread, so that `finally` and `with` blocks stop child processes."""

    def raise_system_exit(signal_number, frame):
        # `timeout` signals both the process and its group, and the second signal must not abort the cleanup.
        # Child processes would inherit SIG_IGN, so this installs a no-op handler.
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise SystemExit(128 + signal_number)

    signal.signal(signal.SIGTERM, raise_system_exit)
