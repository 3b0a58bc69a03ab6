"""Reads, edits and searches files."""

from clio_coder.builtin_plugins.files.tools import (
    EditCell,
    EditFile,
    FindFiles,
    ListFolder,
    ReadFile,
    ReadLimits,
    SearchFiles,
    WriteFile,
)
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.checks import ReviewEdit
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Envelope, Manifest
from clio_coder.schemas.policy import FindClosedPaths
from clio_coder.schemas.sandbox import DescribeSandbox, RunToEnd
from clio_coder.schemas.sessions import ReadJournal, Session, SessionClosed
from clio_coder.schemas.settings import Section
from clio_coder.schemas.tools import Tool

TOOLS = (
    Tool("read", ReadFile, is_concurrent=True),
    Tool("write", WriteFile),
    Tool("edit", EditFile),
    Tool("grep", SearchFiles, is_concurrent=True),
    Tool("find", FindFiles, is_concurrent=True),
    Tool("ls", ListFolder, is_concurrent=True),
    Tool("notebook", EditCell, on_demand=True, gist="Jupyter cells"),
)


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(DescribeSandbox, ReadJournal, RunToEnd),
        sends_if_served=(FindClosedPaths, ReviewEdit),
        handles=tuple(tool.request for tool in TOOLS),
        overhears=(SessionClosed,),
    )
    return Manifest("Reads, edits and searches files", envelope)


@hookimpl
def tools(session: Session) -> tuple[Tool, ...]:
    return TOOLS


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [ReadLimits]


@hookimpl
def connect(bus: Bus) -> None:
    from clio_coder.builtin_plugins.files import handlers

    files = handlers.Files(bus)
    for request in (ReadFile, WriteFile, EditFile, EditCell, SearchFiles, FindFiles, ListFolder):
        bus.handle(request, files.run)
    bus.listen(SessionClosed, files.forget)
