"""`--help` shows what a person types, and none of the Python behind it."""

import re

import pytest
import typer

from sergent_harness.cli import app


def commands_of(command, path=()):
    yield " ".join(path), command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands_of(each, (*path, name))


COMMANDS = dict(commands_of(typer.main.get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_no_python_types_and_no_doubled_brackets(sergent, name):
    shown = sergent(*name.split(), "--help").stdout
    assert re.search(r"--help +Show this message", shown)
    assert not re.findall(r"<\w.*?>|\[\[|[{}]|\.\.\.\.", shown)
    assert all(each.help for each in COMMANDS[name].params)


def test_a_flag_takes_no_value_and_an_option_names_its_own(sergent):
    shown = sergent("undo", "--help").stdout
    assert shown.splitlines()[0].endswith(" undo [OPTIONS] [MODULE:SERVER] REVISION")
    assert re.search(r"--yes +Undo without asking", shown)
    assert "--database URL" in shown


@pytest.mark.parametrize("group", ["", "store"])
def test_the_list_of_commands_cuts_no_summary_short(sergent, group):
    shown = "".join(sergent(*group.split(), "--help").stdout.split())
    for command in COMMANDS[group].commands.values():
        assert "".join(command.help.partition("\n\n")[0].split()) in shown
