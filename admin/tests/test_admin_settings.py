"""The errors that server and administration commands report for missing or invalid settings."""

import os
import socket
import subprocess
import sys

import pytest
from typer.main import get_group

from kernelyard import KernelyardError
from kernelyard.cli import app
from kernelyard.cli.plugins import SERVER_COMMAND_NAMES
from kernelyard_admin.cli import commands


@pytest.fixture
def set_settings(monkeypatch, tmp_path):
    """Removes all KERNELYARD_ variables, and returns a function that sets some."""
    for name in [name for name in os.environ if name.startswith("KERNELYARD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    return lambda **values: [monkeypatch.setenv(f"KERNELYARD_{name}", value) for name, value in values.items()]


@pytest.mark.parametrize(
    ("command", "settings", "expected_error"),
    [
        ("api", {}, "KERNELYARD_DATABASE_URL is not set"),
        ("operator", {"SANDBOX_KEY": "hunter2"}, "WORKSPACES is not set; KERNELYARD_SANDBOX_KEY: .* at least 32"),
        ("operator", {"WORKSPACES": "a,b"}, "KERNELYARD_WORKSPACES is not JSON"),
        ("api", {"LOG_LEVEL": "loud"}, "KERNELYARD_LOG_LEVEL: .*'DEBUG'"),
        ("usage", {"DATABASE_URL": "user:hunter2@db"}, "KERNELYARD_DATABASE_URL: write it as postgresql://"),
        ("usage", {"DATABASE_URL": "postgresql://user:hunter2/x@db"}, "percent-encoded"),
        ("sessions", {"URL": "http://user:hunter2@127.0.0.1"}, "KERNELYARD_URL.* no user name or password"),
        ("sessions", {"URL": "http://127.0.0.1:99999"}, r"KERNELYARD_URL.*HOST\[:PORT\]"),
        ("hook key space secret field", {}, "Set KUBECONFIG"),
    ],
)
def test_setting_error_names_the_variable_but_not_its_value(set_settings, command, settings, expected_error):
    set_settings(**settings)

    with pytest.raises(KernelyardError, match=expected_error) as caught:
        app(command.split())

    assert "hunter2" not in str(caught.value)


def test_api_reports_a_port_that_is_in_use(set_settings, store_settings):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        set_settings(DATABASE_URL=store_settings.database_url.get_secret_value(), API_PORT=port)
        result = subprocess.run([sys.executable, "-m", "kernelyard", "api"], capture_output=True, text=True)

    last_line = result.stderr.splitlines()[-1]
    assert (result.returncode, port in last_line, "_PORT" in last_line) == (4, True, True)
    assert "Traceback" not in result.stderr


def test_client_lists_the_name_of_every_server_command():
    assert set(get_group(commands).commands) == SERVER_COMMAND_NAMES
