"""Runs the file tools in threads, and remembers what each session last saw of each file.

Modules that need pygit2 are imported when first used, so that `read` does without it.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import display_path
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.files import access, reading
from clio_coder.builtin_plugins.files.contract import (
    ChangeRequest,
    FileRequest,
    FindFiles,
    ListFolder,
    ReadFile,
    SearchFiles,
    path_of,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import ReviewEdit
from clio_coder.schemas.conversation import ToolMessage, ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import FindClosedPaths, PathList
from clio_coder.schemas.sandbox import DescribeSandbox, confinement_of
from clio_coder.schemas.sessions import ReadJournal, SessionClosed

NEAREST_SECONDS = 1


class Files:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._seen: dict[str, dict[str, str]] = {}
        self._changing = trio.Lock()

    async def run(self, request: FileRequest) -> ToolResult:
        try:
            match request:
                case ReadFile():
                    return await self._read(request)
                case SearchFiles() | FindFiles() | ListFolder():
                    return await self._search(request)
            return await self._change(request)
        except access.MissingPath as missing:
            near = await self._nearest(request)
            advice = f"Did you mean {near}?" if near else "Try ls or find."
            raise UserError(f"{missing} {advice}") from None

    async def _nearest(self, request: FileRequest) -> str | None:
        """Return a path of the same name in another folder, or else one that is spelled alike."""
        path, workspace = path_of(request), request.call.session.workspace
        alike = await trio.to_thread.run_sync(access.nearest_spelling, path)
        if not (alike and alike.name.lower() == path.name.lower()):
            with trio.move_on_after(NEAREST_SECONDS), suppress(UserError):
                found = await self._search(FindFiles(f"**/{path.name}", limit=3, call=request.call))
                if same := [line for line in found.text.split("\n") if line.endswith(path.name)]:
                    return " or ".join(same)
        return display_path(alike, workspace) if alike else None

    async def _read(self, request: ReadFile) -> ToolResult:
        session = request.call.session
        seen = await self._stamps(session.id)
        target = access.readable_target(path_of(request), session)
        try:
            result, stamp = await trio.to_thread.run_sync(
                reading.read, request, target, abandon_on_cancel=True
            )
        except reading.DataFile as kind:
            return await reading.describe_data(self._bus, request, str(kind), target)
        return _stamped(result, seen, target, stamp)

    async def _change(self, request: ChangeRequest) -> ToolResult:
        from clio_coder.builtin_plugins.files import writing

        session = request.call.session
        seen = await self._stamps(session.id)
        containment = await self._bus.request(DescribeSandbox(confinement_of(session)))
        async with self._changing:
            target = access.writable_target(path_of(request), request.call, containment)
            # Never abandoned: a cancelled call must not go on to write behind the user's back.
            result, stamp, old, new = await trio.to_thread.run_sync(
                writing.change, request, target, seen.get(encodable(str(target)))
            )
            result = _stamped(result, seen, target, stamp)
        request.call.keep_partial(result.text)
        if old == new or not self._bus.serves(ReviewEdit):
            return result
        if not (broken := await self._bus.request(ReviewEdit(session, target, old, new))):
            return result
        details = {**result.details, "broke": broken}
        return replace(result, text=f"{result.text}\n{broken}", details=details)

    async def _search(self, request: SearchFiles | FindFiles | ListFolder) -> ToolResult:
        from clio_coder.builtin_plugins.files import listing, searching

        session, closed = request.call.session, PathList()
        if self._bus.serves(FindClosedPaths):
            closed = await self._bus.request(FindClosedPaths(session))
        start = access.readable_target(path_of(request), session)
        match request:
            case SearchFiles():
                work = partial(searching.grep, request, start, closed)
            case FindFiles():
                work = partial(listing.find, request, start, closed)
            case ListFolder():
                work = partial(listing.ls, request, start)
        return await trio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def forget(self, event: SessionClosed) -> None:
        self._seen.pop(event.session_id, None)

    async def _stamps(self, session_id: str) -> dict[str, str]:
        """Results carry their stamps into the journal, so a resumed session still has them."""
        if session_id not in self._seen:
            stamps: dict[str, str] = {}
            for entry in await self._bus.request(ReadJournal(session_id)):
                if isinstance(entry, ToolMessage):
                    stamps |= entry.result.details.get("file_stamps", {})
            self._seen.setdefault(session_id, stamps)
        return self._seen[session_id]


def _stamped(result: ToolResult, seen: dict[str, str], target: Path, stamp: str) -> ToolResult:
    stamps = {encodable(str(target)): stamp}
    seen |= stamps
    return replace(result, details={**result.details, "file_stamps": stamps})
