"""Runs the file tools in threads, and remembers what each session last saw of each file."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import trio
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import shown
from clio_coder.builtin_plugins.common.text import encodable
from clio_coder.builtin_plugins.files import reading
from clio_coder.builtin_plugins.files.access import (
    MissingPath,
    nearest_spelling,
    readable_target,
    writable_target,
)
from clio_coder.builtin_plugins.files.contract import (
    Change,
    FileRequest,
    FindFiles,
    ListFolder,
    ReadFile,
    SearchFiles,
    place,
)
from clio_coder.builtin_plugins.files.data import DataFile, describe
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import ReviewEdit
from clio_coder.schemas.conversation import ToolMessage, ToolResult
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.policy import FindClosedPaths, PathList
from clio_coder.schemas.sandbox import DescribeSandbox, confinement_of
from clio_coder.schemas.sessions import ReadJournal, SessionClosed

NEAREST_SECONDS = 1
Search = TypeVar("Search", SearchFiles, FindFiles)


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
                case SearchFiles():
                    return await self._grep(request)
                case FindFiles():
                    return await self._find(request)
                case ListFolder():
                    return await _ls(request)
            return await self._change(request)
        except MissingPath as missing:
            near = await self._nearest(request)
            advice = f"Did you mean {near}?" if near else "Try ls or find."
            raise UserError(f"{missing} {advice}") from None

    async def _nearest(self, request: FileRequest) -> str | None:
        """Return a path of the same name in another folder, or else one that is spelled alike."""
        path, workspace = place(request), request.call.session.workspace
        alike = await trio.to_thread.run_sync(nearest_spelling, path)
        if not (alike and alike.name.lower() == path.name.lower()):
            with trio.move_on_after(NEAREST_SECONDS), suppress(UserError):
                found = await self._find(FindFiles(f"**/{path.name}", limit=3, call=request.call))
                if same := [line for line in found.text.split("\n") if line.endswith(path.name)]:
                    return " or ".join(same)
        return shown(alike, workspace) if alike else None

    async def _read(self, request: ReadFile) -> ToolResult:
        session = request.call.session
        seen, target = await self._stamps(session.id), readable_target(place(request), session)
        try:
            result, stamp = await trio.to_thread.run_sync(
                reading.read, request, target, abandon_on_cancel=True
            )
        except DataFile as kind:
            return await describe(self._bus, request, str(kind), target)
        return _stamped(result, seen, target, stamp)

    async def _change(self, request: Change) -> ToolResult:
        from clio_coder.builtin_plugins.files import writing

        session = request.call.session
        seen = await self._stamps(session.id)
        containment = await self._bus.request(DescribeSandbox(confinement_of(session)))
        async with self._changing:
            target = writable_target(place(request), request.call, containment)
            # Never abandoned: a cancelled call must not go on to write behind the user's back.
            result, stamp, old, new = await trio.to_thread.run_sync(
                writing.change, request, target, seen.get(encodable(str(target)))
            )
            result = _stamped(result, seen, target, stamp)
        request.call.keep_partial(result.text)
        if old == new or not self._bus.serves(ReviewEdit):
            return result
        broken = await self._bus.request(ReviewEdit(session, target, old, new))
        return (
            replace(
                result, text=f"{result.text}\n{broken}", details={**result.details, "broke": broken}
            )
            if broken
            else result
        )

    async def _grep(self, request: SearchFiles) -> ToolResult:
        from clio_coder.builtin_plugins.files import searching

        return await self._search(searching.grep, request)

    async def _find(self, request: FindFiles) -> ToolResult:
        from clio_coder.builtin_plugins.files import listing

        return await self._search(listing.find, request)

    async def forget(self, event: SessionClosed) -> None:
        self._seen.pop(event.session_id, None)

    async def _search(
        self, work: Callable[[Search, Path, PathList], ToolResult], request: Search
    ) -> ToolResult:
        session, closed = request.call.session, PathList()
        if self._bus.serves(FindClosedPaths):
            closed = await self._bus.request(FindClosedPaths(session))
        start = readable_target(place(request), session)
        return await trio.to_thread.run_sync(work, request, start, closed, abandon_on_cancel=True)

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


async def _ls(request: ListFolder) -> ToolResult:
    from clio_coder.builtin_plugins.files import listing

    folder = readable_target(place(request), request.call.session)
    return await trio.to_thread.run_sync(listing.ls, request, folder, abandon_on_cancel=True)
