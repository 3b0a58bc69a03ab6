"""Stored sessions: listing, copying, exporting and deleting, and the commands for that."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import trio
from msgspec.structs import replace
from typer import Argument, Option

from clio_coder.builtin_plugins.common.console import AsJson, say, say_json, say_table
from clio_coder.builtin_plugins.common.conversation import (
    current_entries,
    unfinished_in,
    usage_summary,
)
from clio_coder.builtin_plugins.common.fs import (
    absolute_path,
    remove_tree,
    resolved,
    write_atomically,
)
from clio_coder.builtin_plugins.common.storage import torn_end
from clio_coder.builtin_plugins.common.text import counted, encodable, local_time, timestamp
from clio_coder.builtin_plugins.sessions.journal import Journal
from clio_coder.builtin_plugins.sessions.open_sessions import OpenSessions
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.conversation import (
    AssistantMessage,
    Compacted,
    Entry,
    ToolMessage,
    UserMessage,
)
from clio_coder.schemas.errors import NewerFormat, UsageError, UserError
from clio_coder.schemas.sessions import (
    DeleteSession,
    ExportSession,
    ForkSession,
    GetSessionTotals,
    ListSessions,
    ReadJournal,
    SessionDeleted,
    SessionSummary,
)
from clio_coder.schemas.settings import Directories, FindDirectories
from clio_coder.schemas.views import Act, Item, Items, Response, RunSlashCommand, View

MAX_LISTED = 100
Id = Annotated[str, Argument(metavar="ID", help="A session's id, or a unique start or end of it.")]
ByParent = dict[str | None, list[Journal]]
"""Stored sessions by their parent's id."""


async def handle_list(bus: Bus, request: ListSessions) -> list[SessionSummary]:
    return await trio.to_thread.run_sync(_summaries, await bus.request(FindDirectories()), request)


async def handle_fork(bus: Bus, request: ForkSession) -> str:
    return await trio.to_thread.run_sync(_fork, await bus.request(FindDirectories()), request)


async def handle_export(bus: Bus, request: ExportSession) -> str:
    return await trio.to_thread.run_sync(_export, await bus.request(FindDirectories()), request)


async def handle_delete(bus: Bus, request: DeleteSession) -> None:
    directories = await bus.request(FindDirectories())
    journal = Journal.find(directories, request.session_id)
    bus.instance(OpenSessions).close_now(journal.id)
    _delete(bus, journal, await trio.to_thread.run_sync(_by_parent, directories))


def _delete(bus: Bus, journal: Journal, by_parent: ByParent) -> None:
    # The lock comes first, so that a session that is open elsewhere keeps its workers' too.
    with suppress(FileNotFoundError), journal.locked():
        for child in by_parent.pop(journal.id, []):
            _delete(bus, child, by_parent)
        # The journal goes last, so that after a kill the session can be deleted again.
        for path in journal.attachments():
            remove_tree(path)
        journal.path.unlink()
    journal.remove()
    bus.publish(SessionDeleted(journal.id))


def _summaries(directories: Directories, request: ListSessions) -> list[SessionSummary]:
    wanted = request.workspace and encodable(str(resolved(request.workspace)))
    found: list[SessionSummary] = []
    for journal in sorted(Journal.all(directories), key=_last_use, reverse=True):
        with suppress(OSError, NewerFormat):
            header = journal.header()
            is_wanted = header.listed and wanted in (None, header.workspace)
            if is_wanted and (title := journal.title()) is not None:
                found.append(journal.summary(header, title))
        if len(found) == request.limit:
            break
    return found


def _fork(directories: Directories, request: ForkSession) -> str:
    source = Journal.find(directories, request.session_id)
    entries, _ = source.load()
    header = replace(source.header(), created_at=timestamp(), copy_of=source.id)
    return Journal.create(directories, header, entries[: request.length]).id


def _export(directories: Directories, request: ExportSession) -> str:
    journal = Journal.find(directories, request.session_id)
    if request.format == "jsonl":
        data = journal.path.read_bytes()
        return data.removesuffix(torn_end(data)).decode(errors="replace")
    entries, _ = journal.load()
    return _to_markdown(journal.id, current_entries(entries))


def _by_parent(directories: Directories) -> ByParent:
    by_parent: ByParent = defaultdict(list)
    for journal in Journal.all(directories):
        with suppress(OSError):
            by_parent[journal.header().parent_id].append(journal)
    return by_parent


def _last_use(journal: Journal) -> int:
    try:
        return journal.path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def _to_markdown(session_id: str, entries: Iterable[Entry]) -> str:
    parts = (part for entry in entries for part in _paragraphs(entry))
    return "\n\n".join([f"# Session {session_id}", *parts]) + "\n"


def _paragraphs(entry: Entry) -> Iterator[str]:
    match entry:
        case UserMessage():
            yield f"## User\n\n{entry.text}"
        case AssistantMessage():
            if entry.text:
                yield f"## Clio\n\n{entry.text}"
            for call in entry.calls:
                arguments = json.dumps(call.arguments, indent=2, ensure_ascii=False)
                yield f"### Call to {call.name}\n\n{_fenced(arguments, 'json')}"
        case ToolMessage():
            yield f"### Result of {entry.name} ({entry.status})\n\n{_fenced(entry.result.text)}"
        case Compacted():
            yield "*The conversation was compacted here.*"
        case _ if how := unfinished_in(entry):
            yield f"*The turn did not finish.* {how.text}"


def _fenced(text: str, language: str = "") -> str:
    fence = max(re.findall("``+", text), key=len, default="``") + "`"
    return f"{fence}{language}\n{text}\n{fence}"


async def new(bus: Bus, request: RunSlashCommand) -> Response:
    return Response(switch_to="")


async def resume(bus: Bus, request: RunSlashCommand) -> Response:
    if request.arguments:
        return Response(switch_to=request.arguments)
    stored = await bus.request(ListSessions(request.session.workspace, MAX_LISTED))
    # The end of the id tells a fork from its original, and `/resume` takes it.
    items = tuple(
        Item(s.id, s.title, f"{local_time(s.updated_at)}  {s.id[-6:]}")
        for s in stored
        if s.id != request.session.id
    )
    if not items:
        return Response("There is no earlier conversation in this folder.")
    body = Items(items, action="resume")
    return Response(view=View(bus.name, "resume", body, "Resume", slot="panel"))


async def switch_to_chosen(bus: Bus, request: Act) -> Response:
    return Response(switch_to=request.key)


async def fork(bus: Bus, request: RunSlashCommand) -> Response:
    copy_id = await bus.request(ForkSession(request.session.id))
    return Response(f"Going on in {copy_id}, a copy of {request.session.id}.", switch_to=copy_id)


async def copy(bus: Bus, request: RunSlashCommand) -> Response:
    from markdown_it import MarkdownIt

    session, part = request.session, request.arguments.lower()
    if part not in ("", "code"):
        raise UsageError("Use /copy for the last answer, or /copy code for its last code.")
    entries = current_entries(await bus.request(ReadJournal(session.id)))
    found = [e.text for e in entries if isinstance(e, AssistantMessage) and e.text.strip()]
    if found and part:
        tokens = MarkdownIt().parse(found[-1])
        found = [token.content for token in tokens if token.type in ("fence", "code_block")]
    if not found:
        raise UserError(f"There is no {'code in the last answer' if part else 'answer yet'}.")
    lines = counted(len(found[-1].splitlines()), "line")
    return Response(f"Copied {lines}.", copy=found[-1])


async def export(bus: Bus, request: RunSlashCommand) -> Response:
    session = request.session
    path = absolute_path(session.workspace, request.arguments or f"clio-{session.id}.md")
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent}, so nothing was saved.")
    if os.path.lexists(path):
        raise UserError(f"{path} already exists, and is unchanged. Name another file.")
    is_raw = path.suffix.lower() == ".jsonl"
    text = await bus.request(ExportSession(session.id, "jsonl" if is_raw else "markdown"))
    write_atomically(path, text.encode())
    return Response(f"Saved the conversation as {path}.")


async def cost(bus: Bus, request: RunSlashCommand) -> Response:
    usage = (await bus.request(GetSessionTotals(request.session.id))).with_children
    return Response(view=View(bus.name, "cost", usage_summary(usage), "Spent in this conversation"))


async def list_command(
    bus: Bus,
    everywhere: Annotated[bool, Option("--all", help="Those of every folder.")] = False,
    as_json: AsJson = False,
) -> None:
    """List this folder's conversations, the last used first."""
    stored = await bus.request(ListSessions(None if everywhere else Path.cwd()))
    if as_json:
        say_json({"sessions": stored})
    elif stored:
        say_table(
            (s.id, local_time(s.updated_at), *([s.workspace] if everywhere else []), s.title)
            for s in stored
        )
    else:
        say("There are no conversations" + ("." if everywhere else " in this folder. Try --all."))


async def export_command(
    bus: Bus,
    session_id: Id,
    as_json: Annotated[bool, Option("--json", help="Print the journal's JSON lines.")] = False,
) -> None:
    """Print a conversation as Markdown."""
    if as_json:
        print(await bus.request(ExportSession(session_id, "jsonl")), end="")
    else:
        say((await bus.request(ExportSession(session_id))).rstrip())


async def fork_command(bus: Bus, session_id: Id) -> None:
    """Copy a conversation, and print the copy's id."""
    say(await bus.request(ForkSession(session_id)))


async def delete_command(bus: Bus, session_id: Id) -> None:
    """Delete a conversation, with its workers' and all that was saved with it."""
    await bus.request(DeleteSession(session_id))
    say("Deleted.")
