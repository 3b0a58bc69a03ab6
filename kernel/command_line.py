"""Finds the command that the arguments name, and parses its options with typer."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import typer
from msgspec.structs import replace
from typer.core import TyperCommand, TyperOption

from clio_coder import __version__
from clio_coder.kernel.bus import Bus
from clio_coder.kernel.registry import Registry
from clio_coder.schemas import hooks
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.plugins import Command, Flag

HELP_NAMES = ("--help", "-h")
PROGRAM = "clio-coder"
HELP = Flag(("--help", "-h"), "Show this help. After a command, show that command's.")
VERSION = Flag(("--version", "-v"), "Show the version.")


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


class Invocation(NamedTuple):
    plugin: str
    work: Callable[[Bus], Awaitable[int | None]]
    flags: dict[str, list[str]]


def parse(registry: Registry, arguments: list[str]) -> Invocation | None:
    """Return what to run, or None if help was all that was asked for and it has been printed."""
    known = [HELP, VERSION, *(flag for _, flag in registry.gather(hooks.flags))]
    count = _count_leading(known, arguments)
    leading, arguments = arguments[:count], arguments[count:]
    if set(VERSION.names).intersection(leading):
        return print(f"{PROGRAM} {__version__}")
    commands = {tuple(c.words.split()): (owner, c) for owner, c in registry.gather(hooks.commands)}
    beginnings = {name[:length] for name in commands for length in range(len(name) + 1)} | {()}
    words = max((b for b in beginnings if tuple(arguments[: len(b)]) == b), key=len)
    rest = arguments[len(words) :]
    below = [c for name, (_, c) in commands.items() if name[: len(words)] == words != name]
    is_word = bool(rest) and not rest[0].startswith("-")
    if is_word and not (words and words in commands):
        _refuse_unknown(words, rest[0], below)
    name = " ".join((PROGRAM, *words))
    overview = _list_commands(below) if words else _overview(below, known)
    if words not in commands:
        print(f"Usage: {name} COMMAND\n\n{overview}")
        return None
    owner, command = commands[words]
    function = load_function(registry, owner, command)
    if command.unparsed:
        return Invocation(owner, partial(function, arguments=arguments), {})
    values = parse_options(function, name, [*leading, *rest], overview if below else "", known[1:])
    if values is None:
        return None
    flags = {key: cast(list[str], values.pop(key)) for key in list(values) if key.startswith("-")}
    if "--version" in flags:
        return print(f"{PROGRAM} {__version__}")
    return Invocation(owner, partial(function, **values), flags)


def load_function(registry: Registry, owner: str, command: Command) -> Any:
    return registry.plugin(owner).function_of(command)


def _count_leading(known: list[Flag], arguments: list[str]) -> int:
    """Count the words before the command's own, which are options of every command."""
    by_name, count = {name: flag for flag in known for name in flag.names}, 0
    while count < len(arguments) and (flag := by_name.get(arguments[count].partition("=")[0])):
        count += 2 if flag.value and "=" not in arguments[count] else 1
    return count


def _refuse_unknown(words: tuple[str, ...], word: str, below: list[Command]) -> None:
    from difflib import get_close_matches

    choices = {command.words.split()[len(words)] for command in below if not command.hidden}
    guess = "".join(f" Did you mean {near}?" for near in get_close_matches(word, choices, n=1))
    name = " ".join((PROGRAM, *words))
    raise UsageError(f"{name} has no command {word!r}.{guess} See: {name} --help")


def _overview(below: list[Command], flags: list[Flag]) -> str:
    # One row for each first word: the first of the shortest commands that start with it.
    tops: dict[str, Command] = {}
    for command in sorted(below, key=lambda command: len(command.words.split())):
        word = command.words.split()[0]
        tops.setdefault(word, replace(command, words=word))
    options = _columns((f"{', '.join(f.names)} {f.value}".strip(), f.summary) for f in flags)
    return f"{_list_commands(tops.values())}\n\nOptions of every command:\n{options}"


def _list_commands(commands: Iterable[Command]) -> str:
    return "Commands:\n" + _columns(sorted((c.words, c.summary) for c in commands if not c.hidden))


def _columns(rows: Iterable[tuple[str, str]]) -> str:
    table = list(rows)
    width = max((len(left) for left, _ in table), default=0)
    return "\n".join(f"  {left:{width}}  {right.rstrip('.')}" for left, right in table)
