"""Finding the browser to start, and downloading Chromium where there is none."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import trio

from clio_coder.builtin_plugins.browser.addresses import is_restricted
from clio_coder.builtin_plugins.common.programs import find_program
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.sessions import Session

_PLACES = {
    "chromium": ("chromium", "chromium-browser"),
    "chrome": (
        *("google-chrome-stable", "google-chrome", "/opt/google/chrome/chrome"),
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    ),
    "msedge": (
        *("microsoft-edge-stable", "microsoft-edge", "/opt/microsoft/msedge/msedge"),
        "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
    ),
}
_FOLDER = "browsers"


def find_browser(channel: str, workspace: Path, cache: Path) -> str | None:
    for name in _PLACES[channel]:
        if (program := find_program(name, workspace)) and not _is_snap(Path(program)):
            return program
    return _downloaded(cache) if channel == "chromium" else None


def _is_snap(program: Path) -> bool:
    """Ubuntu's Chromium is a snap, which may not open the hidden folder that holds our profile."""
    with suppress(OSError), program.open("rb") as file:
        start = file.read(8192)
        is_wrapper = start.startswith(b"#!") and b"/snap/bin/" in start
        return is_wrapper or program.resolve().name == "snap"
    return False


def not_installed(channel: str) -> str:
    return f"browser.channel is {channel}, which is not installed. Install it, or choose chromium."


async def obtain_browser(channel: str, session: Session) -> str:
    cache = session.settings.directories.cache
    if found := find_browser(channel, session.workspace, cache):
        return found
    if channel != "chromium":
        raise UserError(not_installed(channel))
    cause = "safety.network doesn't allow it"
    if not is_restricted(session):
        done = await trio.run_process(
            [sys.executable, "-I", "-m", "playwright", "install", "--no-shell", "chromium"],
            env=os.environ | {"PLAYWRIGHT_BROWSERS_PATH": str(cache / _FOLDER)},
            capture_stdout=True,
            stderr=subprocess.STDOUT,
            check=False,
        )
        if found := _downloaded(cache):
            return found
        lines = done.stdout.decode(errors="replace").splitlines()
        cause = one_line(next((line for line in lines if "Error" in line), "the download failed"))
    raise UserError(f"Could not download Chromium: {cause}. Install it, so that it is on PATH.")


def _downloaded(cache: Path) -> str | None:
    for marker in sorted((cache / _FOLDER).glob("chromium-*/INSTALLATION_COMPLETE"), reverse=True):
        for pattern in ("*/chrome", "*/*.app/Contents/MacOS/*"):
            for program in marker.parent.glob(pattern):
                return str(program)
    return None
