"""Parses a command's options with typer, from the parameters of its function."""

import inspect
from collections.abc import Sequence
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.plugins import Flag

HELP_NAMES = ("--help", "-h")


def build_parser(function: Any, epilog: str = "") -> Any:
    """Return a typer command that parses the function's options and returns their values."""

    def collect(**values: object) -> dict[str, object]:
        return values

    _bus, *parameters = inspect.signature(function, eval_str=True).parameters.values()
    collect.__dict__["__signature__"] = inspect.Signature(parameters)
    collect.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    settings = {"help_option_names": HELP_NAMES}
    app.command(cls=TyperCommand, help=function.__doc__, epilog=epilog, context_settings=settings)(
        collect
    )
    return typer.main.get_command(app)


def parse_options(
    function: Any, name: str, arguments: list[str], overview: str, flags: Sequence[Flag] = ()
) -> dict[str, object] | None:
    """Return the function's arguments, or None if its help, ending in `overview`, was printed.

    Those of `flags` that were given are there too, each as a list under its first name.
    """
    # A paragraph that starts with \b is not wrapped again.
    epilog = "\n\n".join(f"\b\n{part}" for part in overview.split("\n\n") if part)
    parser, found = build_parser(function, epilog), dict[str, object]()
    own = {spelling for parameter in parser.params for spelling in parameter.opts}
    parser.params += [_as_option(flag, found) for flag in flags if own.isdisjoint(flag.names)]
    try:
        values = parser.main(arguments, name, standalone_mode=False)
    except typer.TyperException as error:
        cause = error.format_message().rstrip(".")
        raise UsageError(f"{cause}. See: {name} --help") from None
    return values | found if isinstance(values, dict) else None


def _as_option(flag: Flag, found: dict[str, object]) -> TyperOption:
    def keep(_context: object, _option: object, given: Any) -> None:
        if given:
            found[flag.names[0]] = list(given) if flag.value else [""]

    kind: dict[str, Any] = {"multiple": True} if flag.value else {"is_flag": True}
    names = list(flag.names)
    return TyperOption(param_decls=names, callback=keep, expose_value=False, hidden=True, **kind)
