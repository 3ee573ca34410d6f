"""How `--help` is laid out.

Typer's own layout prints the Python type of every parameter, as in `--yes <bool>`, which reads as
if a flag took a value. It also wraps each argument in a second pair of brackets. So the command
uses the plain layout, and an argument is shown exactly as its `metavar` is written.
"""

from collections.abc import Callable, Mapping
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup


def new_app(
    description: str,
    commands: Mapping[str, Callable[..., None]],
    group: type[TyperGroup] = TyperGroup,
) -> typer.Typer:
    """Make a group of subcommands, which its help lists in the order given."""
    app = typer.Typer(
        cls=group,
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, function in commands.items():
        app.command(name, cls=_Command)(function)
    return app


class _Command(TyperCommand):
    def get_short_help_str(self, limit: int = 0) -> str:
        """Give the whole first paragraph, which Typer would cut to fit one line."""
        return (self.help or "").partition("\n\n")[0]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [
            record
            for each in self.get_params(ctx)
            if not isinstance(each, TyperArgument) and (record := each.get_help_record(ctx))
        ]
        for title, rows in (("Arguments", self._arguments()), ("Options", options)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[tuple[str, str]]:
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        return [(each.metavar or str(each.name).upper(), each.help or "") for each in arguments]
