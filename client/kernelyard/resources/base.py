"""The base class of every group of SDK methods."""

from kernelyard.http.transport import Transport


class AsyncResource:
    def __init__(self, http: Transport) -> None:
        self.http = http
