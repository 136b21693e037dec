"""Exit codes, and the signals that cancel a command."""

import signal
import threading
from types import FrameType

import typer

EXIT_CODES_BY_PHASE = {"Completed": 0, "Failed": 1, "Cancelled": 3, "Lost": 3}
# Shells report a process that a signal terminated as 128 plus the signal's number.
SIGNAL_EXIT_CODE_BASE = 128
# 13 is SIGPIPE, which the signal module does not define on Windows.
BROKEN_PIPE_EXIT_CODE = SIGNAL_EXIT_CODE_BASE + 13


class CancelSignals:
    """Installs handlers. The first signal sets `received_event`, and a second one exits immediately."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self.received_event = threading.Event()
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            # Windows has no SIGHUP. Under nohup or as a background job, an ignored signal must stay ignored.
            number = getattr(signal, name, None)
            if number is not None and signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._handle_signal)

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        self.exit_if_received()
        self.signal_number = number
        self.received_event.set()

    def exit_if_received(self) -> None:
        if self.signal_number:
            raise typer.Exit(SIGNAL_EXIT_CODE_BASE + self.signal_number)
