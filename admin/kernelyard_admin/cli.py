"""The target of the `kernelyard.commands` entry point, which adds these commands to `kernelyard`."""

import typer

from kernelyard_admin.commands import cull, doctor, hooks, recover, servers, suspensions, tokens, usage

commands = typer.Typer(rich_markup_mode=None)
for module in (tokens, suspensions, doctor, usage, cull, recover, servers):
    commands.add_typer(module.commands)
commands.add_typer(hooks.commands, name="hook")
