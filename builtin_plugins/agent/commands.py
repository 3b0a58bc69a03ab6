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
    FILE_NAMES,
    describe_environment,
    describe_repository,
    instruction_files_in,
    read_instructions,
)
from clio_coder.builtin_plugins.common.console import say
from clio_coder.builtin_plugins.common.conversation import dollars
from clio_coder.builtin_plugins.common.fs import display_path, is_under, resolved, write_atomically
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import AddNote, Compact, MeasureContext
from clio_coder.schemas.checks import ListChecks
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import ResolveRoute
from clio_coder.schemas.reader import encoding_of
from clio_coder.schemas.sandbox import DescribeSandbox, SandboxSettings, confinement_of
from clio_coder.schemas.sessions import MODES, GetSessionTotals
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


async def compact(bus: Bus, request: RunSlashCommand) -> Response:
    measure = MeasureContext(request.session.id)
    before = await bus.request(measure)
    await bus.request(Compact(request.session.id, request.arguments))
    after = await bus.request(measure)
    return Response(f"Compacted from about {before.used:,} tokens to {after.used:,}.")


async def context(bus: Bus, request: RunSlashCommand) -> Response:
    if request.arguments:
        raise UsageError("/context takes compact, init or refresh. For a fresh start, use /new.")
    session = request.session
    use = await bus.request(MeasureContext(session.id))
    pairs = [Pair(name, f"{tokens:,}") for name, tokens in use.parts.items()]
    names = [display_path(path, session.workspace) for path in use.loaded] or [
        "none; /init writes some"
    ]
    pairs += [Pair("Instructions", name) for name in names]
    if use.sections:
        pairs.append(Pair("Also in the prompt", ", ".join(use.sections)))
    meter = Meter(use.used, use.window, f"about {use.used:,} of {use.window:,} tokens")
    return Response(view=View(bus.name, "context", Box((meter, Pairs(tuple(pairs)))), "Context"))


async def status(bus: Bus, request: RunSlashCommand) -> Response:
    session = request.session
    model = "none yet; see: clio-coder configure"
    with suppress(UserError):
        route = await bus.request(ResolveRoute(session.settings, session.choice, passive=True))
        model = f"{route.name}, thinking {route.choice.thinking}"
    sandbox = await bus.request(DescribeSandbox(confinement_of(session)))
    network = session.settings.of(SandboxSettings).network
    use = await bus.request(MeasureContext(session.id, passive=True))
    spent = (await bus.request(GetSessionTotals(session.id))).with_children
    facts = {
        "Version": __version__,
        "Session": session.id,
        "Folder": str(session.workspace),
        "Git": (await trio.to_thread.run_sync(describe_repository, session)).removeprefix("Git: "),
        "Environment": describe_environment(session),
        "Model": model,
        "Mode": f"{MODES[session.mode]}; {session.autonomy} autonomy",
        "Sandbox": f"{sandbox.backend}, network {network}"
        if sandbox.backend
        else f"none. {sandbox.problem}",
        "Context": f"about {use.used:,} tokens",
        "Spent": f"{spent.total:,} tokens, {dollars(spent)}",
    }
    pairs = tuple(Pair(label, value) for label, value in facts.items() if value)
    return Response(view=View(bus.name, "status", Pairs(pairs), "Status"))


async def remember(bus: Bus, request: RunSlashCommand) -> Response:
    session, words = request.session, request.arguments
    named = re.match(r"(?i)(?:--(personal|project)\b|(personal|project):)", words)
    if not (line := " ".join(words[named.end() if named else 0 :].split())):
        raise UsageError("Say what to remember: /remember [personal: | project:] TEXT")
    folders = {"project": session.project_root, "personal": session.settings.directories.config}
    files = {
        scope: next(iter(instruction_files_in(folder)), folder / FILE_NAMES[0])
        for scope, folder in folders.items()
    }
    if named:
        chosen: tuple[str, ...] = ((named[1] or named[2]).lower(),)
    else:
        labels = {"project": "This project", "personal": "All my projects"}
        options = tuple(Option(key, label, str(files[key])) for key, label in labels.items())
        question = Question("question", "Remember", (Field("for", "For", options=options),))
        answer = await bus.request(AskUser(replace(session, autonomy="default"), question))
        chosen = answer.values.get("for", ())
    if not chosen:
        return Response("Nothing was added.")
    file = files[chosen[0]]
    if chosen[0] == "project" and not is_under(resolved(file), [session.project_root]):
        raise UserError(f"{file} is a link that leads out of the project. Nothing was added.")
    _append(file, f"- {line}")
    await bus.request(AddNote(session.id, f"The user added a standing instruction: {line}"))
    return Response(f"Added to {display_path(file, session.workspace)}.")


def _append(file: Path, line: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    old = file.read_bytes() if file.exists() else b""
    if encoding_of(old) == "utf-16":
        raise UserError(f"{file} is UTF-16, so nothing was added. Save it as UTF-8.")
    ending = b"\r\n" if b"\r\n" in old else b"\n"
    start = ending if old and not old.endswith(b"\n") else b""
    with file.open("ab") as out:
        out.write(start + line.encode(errors="replace") + ending)


async def refresh(bus: Bus, request: RunSlashCommand) -> Response:
    return Response(submit=REFRESH)


async def init(bus: Bus, request: RunSlashCommand) -> Response:
    return Response(await _write_first_instructions(bus, request.session.workspace))


async def _write_first_instructions(bus: Bus, folder: Path) -> str:
    """Write a first CLIO-CODER.md, with no model, and return what to tell the user."""
    path, present = folder / FILE_NAMES[0], instruction_files_in(folder)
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


async def init_command(bus: Bus) -> None:
    """Write a first CLIO-CODER.md: the instructions that every session in this project gets."""
    say(await _write_first_instructions(bus, Path.cwd()))
