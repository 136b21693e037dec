"""The command line's options and help text."""

import json

import pytest
from pydantic import TypeAdapter
from typer import BadParameter
from typer.main import get_command

from kernelyard.cli import app
from kernelyard.cli.durations import format_duration, parse_duration
from kernelyard_crds.common import Duration


def test_option_before_the_subcommand_applies_to_it(deployment):
    name = deployment.client.create_session().name

    result = deployment.run_cli("sessions", "-o", "json", "delete", name)

    assert json.loads(result.stdout)["name"] == name


def test_duration_options_are_parsed_as_seconds():
    assert [parse_duration(text) for text in ("0", "1.5", "500ms", "1h30m", "7d")] == [0, 1.5, 0.5, 5400, 604800]
    for text in ("", "soon", "-1", "1h30", "nan", "4000d"):
        with pytest.raises(BadParameter):
            parse_duration(text)


@pytest.mark.parametrize("text", ["500ms", "90s", "1.5m", "1h30m", "3650d"])
def test_duration_options_and_resource_fields_agree(text):
    assert parse_duration(text) == TypeAdapter(Duration).validate_python(text)


def test_durations_are_formatted_in_one_unit():
    assert [format_duration(seconds) for seconds in (-1, 1.5, 119, 120, 172800)] == [
        "0ms",
        "1500ms",
        "119s",
        "2m",
        "2d",
    ]


def test_every_command_and_parameter_has_help_that_fits_the_command_list():
    def find_missing_help(command):
        if not command.help or command.get_short_help_str(63).endswith("..."):
            yield command.name
        for parameter in command.params:
            if not (parameter.help or parameter.hidden):
                yield f"{command.name} {parameter.name}"
        for subcommand in getattr(command, "commands", {}).values():
            yield from find_missing_help(subcommand)

    root = get_command(app)
    commands = [root.get_command(None, name) for name in root.list_commands(None)]

    assert {"run", "token"} <= {command.name for command in commands}
    assert [name for command in commands for name in find_missing_help(command)] == []
