"""Parses a command's options with typer, from the parameters of its function."""

import inspect
from typing import Any

import typer
from typer.core import TyperCommand

from clio_coder.schemas.errors import UsageError

HELP_NAMES = ("--help", "-h")


def build_parser(function: Any, epilog: str = "") -> Any:
    """Return a typer command that parses the function's options and returns their values."""

    def collect(**values: object) -> dict[str, object]:
        return values

    # A module that postpones its annotations need not import these two itself.
    markers = {"Argument": typer.Argument, "Option": typer.Option}
    _bus, *parameters = inspect.signature(
        function, eval_str=True, locals=markers
    ).parameters.values()
    collect.__dict__["__signature__"] = inspect.Signature(parameters)
    collect.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    settings = {"help_option_names": HELP_NAMES}
    app.command(cls=TyperCommand, help=function.__doc__, epilog=epilog, context_settings=settings)(
        collect
    )
    return typer.main.get_command(app)


def parse_options(
    function: Any, name: str, arguments: list[str], overview: str
) -> dict[str, object] | None:
    """Return the function's arguments, or None if its help, ending in `overview`, was printed."""
    # A paragraph that starts with \b is not wrapped again.
    epilog = "\n\n".join(f"\b\n{part}" for part in overview.split("\n\n") if part)
    try:
        values = build_parser(function, epilog).main(arguments, name, standalone_mode=False)
    except typer.TyperException as error:
        cause = error.format_message().rstrip(".")
        raise UsageError(f"{cause}. See: {name} --help") from None
    return values if isinstance(values, dict) else None
