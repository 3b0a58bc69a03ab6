"""Finds the slash command in a line that the user typed."""

import re

from clio_coder.kernel.bus import Bus
from clio_coder.schemas import hooks
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.views import Response, RunSlashCommand, SlashCommand

UNSUPPORTED = ("tree", "btw", "handoff")
# A path such as /tmp/x is no command.
_COMMAND = re.compile(r"/[\w:.-]+(\s|$)")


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
