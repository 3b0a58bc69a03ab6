"""Running scripts in the sandbox directly, past the rules that would stop them first."""

import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from clio_coder.schemas.sandbox import (
    DescribeSandbox,
    ExplainCommandEffects,
    RunToEnd,
    Spawn,
    confinement_of,
)
from harness.command import need

BACKENDS = ("bwrap", "landlock")


class Ran(NamedTuple):
    code: int | None
    text: str
    note: str


def break_bubblewrap(clio, monkeypatch=None):
    """Put first on the user's PATH a `bwrap` that fails as it does without user namespaces."""
    program = clio.root / "broken/bwrap"
    program.parent.mkdir(exist_ok=True)
    program.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1")
    program.chmod(0o755)
    clio.env["PATH"] = f"{program.parent}:{clio.env['PATH']}"
    if monkeypatch:
        monkeypatch.setenv("PATH", clio.env["PATH"])


def python(code):
    return f"{sys.executable} -I -c {shlex.quote(code)}"


def is_running(marker):
    """Whether a process has this as one of its arguments."""
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in entry.read_bytes().split(b"\0"):
                return True
        except OSError:
            continue
    return False


class Shell:
    def __init__(self, live, backend):
        self.live, self.backend = live, backend

    async def confinement(self, **changes):
        return replace(confinement_of(await self.live.current()), **changes)

    async def describe(self, **changes):
        return await self.live.request(DescribeSandbox(await self.confinement(**changes)))

    async def __call__(self, script, **changes):
        confinement = await self.confinement(**changes)
        need((await self.describe(**changes)).backend == self.backend, self.backend)
        spawn = Spawn(confinement, ("/bin/bash", "-c", script), confinement.workspace)
        done = await self.live.request(RunToEnd(spawn, 120))
        text = (done.stdout + done.stderr).decode()
        note = await self.live.request(ExplainCommandEffects(confinement, done.exit_code, text))
        return Ran(done.exit_code, text, note)

    async def output(self, script, **changes):
        ran = await self(script, **changes)
        assert ran.code == 0, ran
        return ran.text
