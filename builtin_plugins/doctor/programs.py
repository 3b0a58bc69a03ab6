"""Doctor rows for the outside programs that we lean on."""

import platform
import subprocess
import sys
from pathlib import Path

import trio

from clio_coder.builtin_plugins.common.programs import find_program
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose, Finding

_WHEN_ABSENT = (
    Finding("WARN", "git", "not on PATH, so the agent can't run git commands. Install git."),
    Finding("INFO", "rg", "not on PATH. Searches work without ripgrep.", dull=True),
)


async def diagnose(bus: Bus, request: Diagnose) -> list[Finding]:
    python = Finding("OK", "python", f"{platform.python_version()} ({sys.executable})", dull=True)
    programs = [await _probe(absent, request.workspace) for absent in _WHEN_ABSENT]
    return [python, *programs]


async def _probe(absent: Finding, workspace: Path) -> Finding:
    if (path := find_program(absent.name, workspace)) is None:
        return absent
    try:
        done = await trio.run_process(
            [path, "--version"], capture_stdout=True, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError):
        return Finding("WARN", absent.name, f"`{path} --version` fails. Install it again.")
    version = one_line(done.stdout.decode(errors="replace").partition("\n")[0])
    return Finding("OK", absent.name, f"{version} ({path})", dull=True)
