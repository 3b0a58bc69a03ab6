"""`/compact`, `/context`, `/status`, `/init`, `/remember` and `context init`."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import trio
from msgspec.structs import replace

from clio_coder import __version__
from clio_coder.builtin_plugins.agent.system_prompt import (
    NAMES,
    candidates_in,
    describe_environment,
    describe_repository,
    read_instructions,
)
from clio_coder.builtin_plugins.common.console import say
from clio_coder.builtin_plugins.common.conversation import dollars
from clio_coder.builtin_plugins.common.fs import is_under, resolved, shown, write_atomically
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Compact, ContextUse, MeasureContext, Tell
from clio_coder.schemas.checks import ListChecks
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.reader import encoding_of
from clio_coder.schemas.sandbox import DescribeSandbox, SandboxSettings, confinement_of
from clio_coder.schemas.sessions import MODES, Session, TallySession
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.views import (
    AskUser,
    Box,
    Field,
    Meter,
    Option,
    Pair,
    Pairs,
    Question,
    Response,
    RunSlashCommand,
    View,
)

REFRESH = (
    "Read this project and bring CLIO-CODER.md up to date: what it is, its layout, the commands "
    "that build, test and lint it, and its conventions. Keep it under 60 lines, keep what people "
    "wrote there unless it is wrong, and state only what you checked."
)
MAX_FOLDERS = 20


async def run_slash_command(bus: Bus, request: RunSlashCommand) -> Response:
    session = request.session
    if request.name in ("context init", "init"):
        return Response(await write_starter(bus, session.workspace))
    if request.name == "context refresh":
        return Response(submit=REFRESH)
    if request.name == "remember":
        return await _remember(bus, session, request.arguments)
    if request.name == "status":
        return Response(view=View(bus.name, "status", await _status(bus, session), "Status"))
    if request.name == "context" and request.arguments:
        raise UsageError("/context takes compact, init or refresh. For a fresh start, use /new.")
    before = await bus.request(MeasureContext(session.id))
    if request.name == "context":
        return Response(view=View(bus.name, "context", _describe(before, session), "Context"))
    await bus.request(Compact(session.id, request.arguments))
    after = await bus.request(MeasureContext(session.id))
    return Response(f"Compacted from about {before.used:,} tokens to {after.used:,}.")


def _describe(use: ContextUse, session: Session) -> Box:
    pairs = [Pair(name, f"{tokens:,}") for name, tokens in use.parts.items()]
    names = [shown(path, session.workspace) for path in use.loaded] or ["none; /init writes some"]
    pairs += [Pair("Instructions", name) for name in names]
    pairs += [Pair("Also in the prompt", ", ".join(use.sections))] * bool(use.sections)
    meter = Meter(use.used, use.window, f"about {use.used:,} of {use.window:,} tokens")
    return Box((meter, Pairs(tuple(pairs))))


async def _status(bus: Bus, session: Session) -> Pairs:
    model = "none yet; see: clio-coder configure"
    with suppress(UserError):
        route = await bus.request(ResolveRoute(session.settings, session.choice, passive=True))
        model = f"{route.name}, thinking {route.choice.thinking}"
    box = await bus.request(DescribeSandbox(confinement_of(session)))
    network = session.settings.of(SandboxSettings).network
    use = await bus.request(MeasureContext(session.id, passive=True))
    spent = (await bus.request(TallySession(session.id))).with_children
    facts = {
        "Version": __version__,
        "Session": session.id,
        "Folder": str(session.workspace),
        "Git": (await trio.to_thread.run_sync(describe_repository, session)).removeprefix("Git: "),
        "Environment": describe_environment(session),
        "Model": model,
        "Mode": f"{MODES[session.mode]}; {session.autonomy} autonomy",
        "Sandbox": f"{box.backend}, network {network}" if box.backend else f"none. {box.problem}",
        "Context": f"about {use.used:,} tokens",
        "Spent": f"{spent.total:,} tokens, {dollars(spent)}",
    }
    return Pairs(tuple(Pair(label, value) for label, value in facts.items() if value))


async def _remember(bus: Bus, session: Session, words: str) -> Response:
    named = re.match(r"(?i)(?:--(personal|project)\b|(personal|project):)", words)
    if not (line := " ".join(words[named.end() if named else 0 :].split())):
        raise UsageError("Say what to remember: /remember [personal: | project:] TEXT")
    folders = {"project": session.project_root, "personal": session.settings.directories.config}
    files = {k: [*candidates_in(folder), folder / NAMES[0]][0] for k, folder in folders.items()}
    if named:
        chosen: tuple[str, ...] = ((named[1] or named[2]).lower(),)
    else:
        labels = {"project": "This project", "personal": "All my projects"}
        options = tuple(Option(key, label, str(files[key])) for key, label in labels.items())
        question = Question("question", "Remember", (Field("for", "For", options=options),))
        chosen = (
            await bus.request(AskUser(replace(session, autonomy="default"), question))
        ).values.get("for", ())
    if not chosen:
        return Response("Nothing was added.")
    file = files[chosen[0]]
    if chosen[0] == "project" and not is_under(resolved(file), [session.project_root]):
        raise UserError(f"{file} is a link that leads out of the project. Nothing was added.")
    _append(file, f"- {line}")
    await bus.request(Tell(session.id, f"The user added a standing instruction: {line}"))
    return Response(f"Added to {shown(file, session.workspace)}.")


def _append(file: Path, line: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    old = file.read_bytes() if file.exists() else b""
    if encoding_of(old) == "utf-16":
        raise UserError(f"{file} is UTF-16, so nothing was added. Save it as UTF-8.")
    ending = b"\r\n" if b"\r\n" in old else b"\n"
    with file.open("ab") as out:
        out.write(ending * (old[-1:] not in b"\n") + line.encode(errors="replace") + ending)


# A first CLIO-CODER.md, from what the project's files say. It needs no model.


async def write_starter(bus: Bus, folder: Path) -> str:
    """Write the file, and return what to tell the user."""
    path, present = folder / NAMES[0], candidates_in(folder)
    if present and present[0].name.lower() == path.name.lower():
        raise UserError(
            f"{present[0]} already exists, and is unchanged. /context refresh updates it."
        )
    names = sorted(os.listdir(folder))
    folders = [n for n in names if (folder / n).is_dir() and not n.startswith((".", "_"))]
    listing = ListChecks(await bus.request(LoadSettings(folder)), folder)
    checks = await bus.request(listing) if bus.serves(ListChecks) else []
    commands = [shlex.join(check.command) for check in checks]
    parts = [f"# {folder.name}"]
    for title, items in (("Checks", commands), ("Folders", folders[:MAX_FOLDERS])):
        if items:
            parts.append(f"## {title}\n" + "\n".join(f"- `{item}`" for item in items))
    # The new file hides the older ones, so it takes over what they say.
    older = [old for old in present if old.is_file() and not old.is_symlink()]
    parts += [f"## From {old.name}\n{read_instructions(old)}" for old in older[:1]]
    write_atomically(path, encodable("\n\n".join(parts) + "\n").encode())
    return f"Wrote {path.name}. Edit it, or let the model fill it in with /context refresh."


async def init(bus: Bus) -> None:
    """Write a first CLIO-CODER.md: the instructions that every session in this project gets."""
    say(await write_starter(bus, Path.cwd()))
