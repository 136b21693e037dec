"""Adds the commands of other installed packages, which register a `typer.Typer` as an entry point."""

from typing import Any
lazy from importlib.metadata import entry_points

from typer.core import TyperGroup
from typer.main import get_group

from kernelyard.errors import KernelyardError

ENTRY_POINT_GROUP = "kernelyard.commands"
# The commands of kernelyard_admin. They are listed here only to explain their absence from a client-only installation.
SERVER_COMMAND_NAMES = frozenset(
    "token suspend unsuspend suspensions doctor usage cull recover dev api operator hook".split()  # noqa: SIM905
)


class PluginGroup(TyperGroup):
    """Searches for entry points only to list all commands or to find an unknown one, because the search is slow."""

    _has_loaded_plugins = False

    def _load_plugins(self) -> None:
        if not self._has_loaded_plugins:
            self._has_loaded_plugins = True
            for entry_point in entry_points(group=ENTRY_POINT_GROUP):
                for name, command in get_group(entry_point.load()).commands.items():
                    self.commands.setdefault(name, command)

    def list_commands(self, ctx: Any) -> list[str]:
        self._load_plugins()
        return super().list_commands(ctx)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands:
            self._load_plugins()
        command = super().get_command(ctx, cmd_name)
        # Shell completion sets resilient_parsing, and must not print errors.
        if command is None and cmd_name in SERVER_COMMAND_NAMES and not ctx.resilient_parsing:
            raise KernelyardError(
                f"`kernelyard {cmd_name}` needs the server packages, and only the client is installed. On Linux, run "
                "`pip uninstall kernelyard-client`, then `pip install .` in the root of the Kernelyard repository."
            )
        return command
