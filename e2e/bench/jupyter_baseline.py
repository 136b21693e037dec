"""Runs the workloads on Jupyter Server, through its REST and WebSocket API."""

import secrets
import sys
from contextlib import asynccontextmanager
from uuid import uuid4

import aiohttp
import msgspec
import psutil

from kernelyard_dev.cluster import is_url_ready
from kernelyard_dev.process import ManagedProcess, find_free_port

_TUNED_CONFIG = """
from jupyter_server.services.kernels.websocket import KernelWebsocketHandler as Handler

c.ZMQChannelsWebsocketConnection.limit_rate = False


def open_without_delay(self, *arguments, open=Handler.open, **options):
    self.set_nodelay(True)
    return open(self, *arguments, **options)


Handler.open = open_without_delay
"""


class JupyterKernel:
    def __init__(self, server, kernel_id, socket):
        self._server, self._kernel_id, self._socket, self._session_id = server, kernel_id, socket, uuid4().hex

    async def run_cells(self, *cells):
        """Sends all cells without waiting, and returns the output text of each after the last has ended."""
        chunks_by_request_id, pending_replies = {}, set()
        for code in cells:
            request_id = uuid4().hex
            header = {
                "msg_id": request_id,
                "msg_type": "execute_request",
                "session": self._session_id,
                "version": "5.3",
            }
            content = {"code": code, "silent": False, "allow_stdin": False}
            request = {"channel": "shell", "header": header, "parent_header": {}, "metadata": {}, "content": content}
            chunks_by_request_id[request_id] = []
            pending_replies |= {(request_id, "idle"), (request_id, "execute_reply")}
            await self._socket.send_str(msgspec.json.encode(request).decode())
        while pending_replies:
            message = msgspec.json.decode(await self._socket.receive_str())
            request_id, content = message["parent_header"].get("msg_id"), message["content"]
            pending_replies.discard((request_id, content.get("execution_state", message["msg_type"])))
            if request_id in chunks_by_request_id and message["msg_type"] == "stream":
                chunks_by_request_id[request_id].append(content["text"])
            elif request_id in chunks_by_request_id and "data" in content:
                chunks_by_request_id[request_id].append(content["data"]["text/plain"] + "\n")
        return ["".join(chunks) for chunks in chunks_by_request_id.values()]

    async def prepare_run_all(self, cells):
        return lambda: self.run_cells(*cells)

    def list_processes(self):
        children = psutil.Process(self._server.pid).children()
        return [child for child in children if any(self._kernel_id in argument for argument in child.cmdline())]

    async def shut_down(self):
        await self._socket.close()
        await self._server.http.delete(f"/api/kernels/{self._kernel_id}")


class JupyterServer:
    def __init__(self, name, pid, http):
        self.name, self.pid, self.http = name, pid, http

    async def start_kernel(self, profile=None):
        """Ignores `profile`, which only Kernelyard has."""
        async with self.http.post("/api/kernels") as response:
            kernel_id = (await response.json())["id"]
        socket = await self.http.ws_connect(f"/api/kernels/{kernel_id}/channels", max_msg_size=0)
        return JupyterKernel(self, kernel_id, socket)


@asynccontextmanager
async def run_jupyter_server(root, name):
    """If `name` is "tuned", the server runs with its output rate limits disabled and with TCP_NODELAY."""
    directory, port, token = root / f"jupyter-{name}", find_free_port(), secrets.token_hex(16)
    directory.mkdir()
    (directory / "jupyter_server_config.py").write_text(_TUNED_CONFIG if name == "tuned" else "")
    options = ("--allow-root", "--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}")
    command, url = (sys.executable, "-m", "jupyter_server", *options), f"http://127.0.0.1:{port}"
    environment = {"HOME": str(directory), "JUPYTER_CONFIG_DIR": str(directory)}
    server = ManagedProcess(name, directory, command, lambda: is_url_ready(f"{url}/api"), environment)
    server.start()
    try:
        server.wait_until_ready()
        async with aiohttp.ClientSession(url, headers={"Authorization": f"token {token}"}) as http:
            yield JupyterServer(name, server.process.pid, http)
    finally:
        server.stop()
