"""Stored sessions, open or not: listing, copying, exporting and deleting them."""

from collections import defaultdict
from contextlib import suppress

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.conversation import standing
from clio_coder.builtin_plugins.common.journal import torn_end
from clio_coder.builtin_plugins.common.paths import resolved
from clio_coder.builtin_plugins.common.records import remove_tree
from clio_coder.builtin_plugins.common.text import encodable, timestamp
from clio_coder.builtin_plugins.sessions.journal import Journal
from clio_coder.builtin_plugins.sessions.markdown import to_markdown
from clio_coder.builtin_plugins.sessions.opened import OpenSessions
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions
from clio_coder.schemas.errors import NewerFormat
from clio_coder.schemas.settings import Directories, FindDirectories

Families = dict[str | None, list[Journal]]
"""Sessions by their parent's id."""


class Archive:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._opened = bus, bus.instance(OpenSessions)

    async def _directories(self) -> Directories:
        return await self._bus.request(FindDirectories())

    async def summaries(self, request: sessions.ListSessions) -> list[sessions.SessionSummary]:
        return await trio.to_thread.run_sync(_summaries, await self._directories(), request)

    async def fork(self, request: sessions.ForkSession) -> str:
        return await trio.to_thread.run_sync(_fork, await self._directories(), request)

    async def export(self, request: sessions.ExportSession) -> str:
        return await trio.to_thread.run_sync(_export, await self._directories(), request)

    async def delete(self, request: sessions.DeleteSession) -> None:
        directories = await self._directories()
        journal = Journal.find(directories, request.session_id)
        self._opened.close_now(journal.id)
        self._delete(journal, await trio.to_thread.run_sync(_families, directories))

    def _delete(self, journal: Journal, families: Families) -> None:
        # The lock comes first, so that a session that is open elsewhere keeps its workers' too.
        with suppress(FileNotFoundError), journal.locked():
            for child in families.pop(journal.id, []):
                self._delete(child, families)
            # The journal goes last, so that after a kill the session can be deleted again.
            for path in journal.attachments():
                remove_tree(path)
            journal.path.unlink()
        journal.remove()
        self._bus.publish(sessions.SessionDeleted(journal.id))


def _summaries(
    directories: Directories, request: sessions.ListSessions
) -> list[sessions.SessionSummary]:
    wanted = request.workspace and encodable(str(resolved(request.workspace)))
    found: list[sessions.SessionSummary] = []
    for journal in sorted(Journal.all(directories), key=_last_use, reverse=True):
        with suppress(OSError, NewerFormat):
            header = journal.header()
            is_wanted = header.listed and wanted in (None, header.workspace)
            if is_wanted and (title := journal.title()) is not None:
                found.append(journal.summary(header, title))
        if len(found) == request.limit:
            break
    return found


def _fork(directories: Directories, request: sessions.ForkSession) -> str:
    source = Journal.find(directories, request.session_id)
    entries, _ = source.load()
    header = replace(source.header(), created_at=timestamp(), copy_of=source.id)
    return Journal.create(directories, header, entries[: request.length]).id


def _export(directories: Directories, request: sessions.ExportSession) -> str:
    journal = Journal.find(directories, request.session_id)
    if request.format == "jsonl":
        data = journal.path.read_bytes()
        return data.removesuffix(torn_end(data)).decode(errors="replace")
    entries, _ = journal.load()
    return to_markdown(journal.id, standing(entries))


def _families(directories: Directories) -> Families:
    families: Families = defaultdict(list)
    for journal in Journal.all(directories):
        with suppress(OSError):
            families[journal.header().parent_id].append(journal)
    return families


def _last_use(journal: Journal) -> int:
    try:
        return journal.path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0
