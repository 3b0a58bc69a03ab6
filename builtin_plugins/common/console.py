"""What commands share: input, output, options, slash commands, and views as plain text."""

import json
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import msgspec
import trio
from typer import Option

from clio_coder.builtin_plugins.common.text import escape_controls, one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import hooks, views
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME
from clio_coder.schemas.sessions import ListSessions, Session
from clio_coder.schemas.views import Response, RunSlashCommand, SlashCommand

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
STEP_MARKS = {"done": "[x]", "active": "[>]", "todo": "[ ]", "blocked": "[!]"}
UNSUPPORTED = ("tree", "btw", "handoff")
# A path such as /tmp/x is no command.
_COMMAND = re.compile(r"/[\w:.-]+(\s|$)")
INSTALLER_VARIABLE = "CLIO_CODER_EXTRA_INSTALLER"
"""`scripts/run` names a program here that adds the extra given as its argument."""


def say(text: str = "") -> None:
    """Print a command's result."""
    print(escape_controls(text), flush=True)


def remark(text: str) -> None:
    """Print progress or a warning, apart from the result. That nobody reads it stops nothing."""
    if sys.stderr:
        with suppress(OSError):
            print(escape_controls(text), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    # A path need not be UTF-8, and msgspec's encoder refuses one that isn't.
    text = json.dumps(msgspec.to_builtins(value, enc_hook=str), indent=2, ensure_ascii=False)
    print(text.encode(errors="backslashreplace").decode(), flush=True)


def say_table(rows: Iterable[Sequence[object]]) -> None:
    table = [[one_line(str(cell), 500) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


async def ask(question: str, default: str = "", *, secret: bool = False) -> str:
    """Read one line from the terminal. Ctrl-C cancels the wait, as it does any other."""
    import termios

    print(
        escape_controls(question),
        end=f" [{default}] " if default else " ",
        file=sys.stderr,
        flush=True,
    )
    modes = termios.tcgetattr(sys.stdin) if secret and sys.stdin.isatty() else None
    try:
        if modes:
            quiet = [*modes[:3], modes[3] & ~termios.ECHO | termios.ECHONL, *modes[4:]]
            termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
        if sys.stdin.isatty():
            await trio.lowlevel.wait_readable(sys.stdin.fileno())
        line = sys.stdin.readline()
    finally:
        if modes:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
    if not line:
        raise UserError("The input ended before an answer came. Nothing more was changed.")
    return line.strip() or default


async def confirm(question: str) -> bool:
    return (await ask(f"{question} [y/N]")).lower() in ("y", "yes")


def response_text(response: views.Response) -> str:
    view = response.view
    parts = [response.text, view.title, node_text(view.body)] if view else [response.text]
    return "\n".join(filter(None, parts))


def node_text(node: views.Node) -> str:
    return "\n".join(filter(None, _lines(node)))


def _lines(node: views.Node) -> Iterable[str]:
    match node:
        case views.Box():
            return [node.title, *map(node_text, node.children)]
        case views.Label() | views.Markdown() | views.Code() | views.Diff() | views.Badge():
            return [node.text]
        case views.Pairs():
            return [f"{pair.label}: {pair.value}" for pair in node.items]
        case views.Steps():
            return [f"{STEP_MARKS[step.state]} {step.label}" for step in node.items]
        case views.Table():
            return [" | ".join(map(_cell_text, row)) for row in (node.columns, *node.rows)]
        case views.Items(items) | views.Tree(items):
            return _item_lines(items)
        case views.Board():
            return [f"{c.title}: {', '.join(card.title for card in c.cards)}" for c in node.columns]
        case views.Meter():
            return [node.label or f"{node.value:g} of {node.max:g}"]
        case views.Spark():
            return [" ".join(f"{value:g}" for value in node.values)]
        case views.Art():
            return node.lines
    return ()


def _cell_text(cell: str | views.Cell) -> str:
    if isinstance(cell, str):
        return cell
    return cell.text or ("" if cell.value is None else f"{cell.value:g} of {cell.max or 0:g}")


def _item_lines(items: Iterable[views.Item]) -> Iterator[str]:
    for item in items:
        yield "  ".join(filter(None, (item.mark, item.label, item.detail)))
        yield textwrap.indent("\n".join(filter(None, _item_lines(item.children))), "  ")


def tool_list(value: str | None) -> frozenset[str] | None:
    """Read `--allow-tools`: names between commas, or `none`."""
    if value is None:
        return None
    return frozenset(name.strip() for name in value.split(",")) - {"", "none"}


def check_names(**values: str | None) -> None:
    """Refuse an option that is empty, as a script's unset variable would leave it."""
    for name, value in values.items():
        if value == "":
            raise UsageError(f"--{name} is empty. Give it a name, or leave it out.")


def chosen_target(target: str | None, *, local: bool) -> str | None:
    if local and target:
        raise UsageError("--local and --target both name a target. Give one of them.")
    return BUILT_IN_RUNTIME if local else target


def check_one_session(session: str | None, *, continues: bool) -> None:
    if session is not None and continues:
        raise UsageError("--session and --continue both name a session. Give one of them.")


async def latest_session(bus: Bus, workspace: Path) -> str:
    """Return the id of the session that `--continue` means."""
    latest = await bus.request(ListSessions(workspace, limit=1))
    if not latest:
        raise UsageError("There is no session in this folder to continue. Leave out --continue.")
    return latest[0].id


def is_slash_command(line: str) -> bool:
    return _COMMAND.match(line) is not None


def as_message(line: str) -> str:
    r"""Return the text to send for a line that is no command, where `\/word` means `/word`."""
    return line[1:] if line.startswith("\\/") else line


def offered_commands(bus: Bus, session: Session) -> dict[str, tuple[str, SlashCommand]]:
    """Return each command and its plugin, by name. The first plugin to list a name has it."""
    offered: dict[str, tuple[str, SlashCommand]] = {}
    listed = bus.gather(hooks.slash_commands, session=session)
    taken = {command.name for _, command in listed if not command.yields}
    for owner, command in listed:
        if not (command.yields and command.name.split()[0] in taken):
            offered.setdefault(command.name, (owner, command))
    return offered


async def run_slash_command(bus: Bus, session: Session, line: str) -> Response:
    offered, words = offered_commands(bus, session), line[1:].split()
    for length in (2, 1):
        if (name := " ".join(words[:length])) in offered:
            arguments = "".join(line[1:].split(maxsplit=length)[length:]).strip()
            return await bus.request(RunSlashCommand(session, name, arguments), offered[name][0])
    raise UsageError(f"{_refusal(words[0], list(offered))} To send it as text, start with \\/.")


def _refusal(name: str, offered: list[str]) -> str:
    from difflib import get_close_matches

    if name in UNSUPPORTED:
        return f"/{name} is a command of the TypeScript Clio Coder that is not supported here."
    guess = "".join(f" Did you mean /{near}?" for near in get_close_matches(name, offered, n=1))
    return f"There is no command /{name}.{guess}"


async def require_extra(extra: str, *modules: str) -> None:
    """Make sure that the extra's top-level modules can be imported, or say how to add them."""
    if all(map(find_spec, modules)):
        return
    if installer := os.environ.get(INSTALLER_VARIABLE):
        await trio.run_process([installer, extra], check=False, stdout=sys.stderr)
        invalidate_caches()
    if not all(map(find_spec, modules)):
        raise UserError(
            f"This needs the optional part {extra!r}, which is not installed. To add it, "
            f'run in your clone of clio-coder: {sys.executable} -m pip install ".[{extra}]"'
        )
