"""The arguments of the shell tools."""

import os
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from clio_coder.kernel.bus import Bus
from clio_coder.schemas.sessions import PrepareSession
from clio_coder.schemas.tools import Footprint, ToolRequest

OUTLIVES = ("job-outlives-session", "It would go on running after you leave this conversation.")


class Bash(ToolRequest):
    """Run a shell command in the sandbox, with no terminal. Each call starts a new shell."""

    command: str
    cwd: str = ""
    timeout_ms: Annotated[int, Meta(ge=0, le=86_400_000)] = 300_000
    background: Annotated[bool, Meta(description="Keep it running as a job")] = False
    keep: Annotated[bool, Meta(description="A job that outlives the session")] = False
    unsandboxed: Annotated[bool, Meta(description="Only if the sandbox blocked it")] = False

    @property
    def is_job(self) -> bool:
        return self.background or self.keep

    @property
    def folder(self) -> Path:
        return self.call.session.workspace / os.path.expanduser(self.cwd)

    @property
    def output_folder(self) -> Path:
        return self.call.session.folder / "output"

    def footprint(self) -> Footprint:
        return Footprint(
            "execute",
            self.command,
            command=self.command,
            cwd=self.folder,
            unsandboxed=self.unsandboxed,
            needs_user=OUTLIVES if self.keep else None,
            can_split=not self.is_job,
        )


class Jobs(ToolRequest):
    """Manage the commands that bash started with `background`: list them, read what one has
    printed since the last read, or stop one. To wait for one, read it with wait_ms."""

    action: Literal["list", "read", "stop"] = "list"
    id: int | None = None
    wait_ms: Annotated[int, Meta(ge=0, le=600_000, description="Wait for it to end first")] = 0

    def footprint(self) -> Footprint:
        return Footprint("read", f"{self.action} {self.id or ''}".strip())


async def prepare(bus: Bus, request: PrepareSession) -> None:
    """Take up the jobs that outlived a resumed session."""
    if (request.session.folder / "jobs").exists():
        from clio_coder.builtin_plugins.bash.jobs import JobTable

        await bus.instance(JobTable).adopt(request.session)
