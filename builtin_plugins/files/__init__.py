"""Reads, edits and searches files."""

from clio_coder.builtin_plugins.common.plugin import IfLoaded, Plugin
from clio_coder.builtin_plugins.files.contract import (
    EditCell,
    EditFile,
    FindFiles,
    ListFolder,
    ReadFile,
    ReadLimits,
    SearchFiles,
    WriteFile,
)
from clio_coder.schemas.checks import ReviewEdit
from clio_coder.schemas.policy import FindClosedPaths
from clio_coder.schemas.sandbox import DescribeSandbox, RunToEnd
from clio_coder.schemas.sessions import ReadJournal, SessionClosed
from clio_coder.schemas.tools import Tool

PLUGIN = Plugin(
    __name__,
    {
        Tool("read", ReadFile, is_concurrent=True): "service:Files.run",
        Tool("write", WriteFile): "service:Files.run",
        Tool("edit", EditFile): "service:Files.run",
        Tool("grep", SearchFiles, is_concurrent=True): "service:Files.run",
        Tool("find", FindFiles, is_concurrent=True): "service:Files.run",
        Tool("ls", ListFolder, is_concurrent=True): "service:Files.run",
        Tool("notebook", EditCell, on_demand=True, gist="Jupyter cells"): "service:Files.run",
        IfLoaded(SessionClosed): "service:Files.forget",
    },
    sends=(DescribeSandbox, ReadJournal, RunToEnd),
    sends_if_served=(FindClosedPaths, ReviewEdit),
    settings=[ReadLimits],
)
