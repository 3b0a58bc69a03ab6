"""Opens the app in a window of the user's browser, without the token in any argv."""

import html
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clio_coder.builtin_plugins.common.atomic import write_atomically
from clio_coder.builtin_plugins.common.console import remark
from clio_coder.builtin_plugins.common.programs import find_program
from clio_coder.builtin_plugins.common.secrets import PRIVATE_FOLDER

APP_BROWSERS = (
    *("google-chrome", "google-chrome-stable", "chromium", "chromium-browser", "microsoft-edge"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
)
IS_MAC = sys.platform == "darwin"
OPENER = "open" if IS_MAC else "xdg-open"
# Ubuntu's Chromium and Firefox are snaps, which can read no hidden folder. The sandbox hides
# their own folders, as it does ours.
SNAPS = {"chromium": "chromium", "chromium-browser": "chromium", "xdg-open": "firefox"}


@contextmanager
def opened_window(address: str, state: Path, workspace: Path) -> Iterator[None]:
    """Point the browser at a file that forwards to the address and that the sandbox hides."""
    if not (program := _find_opener(workspace)):
        remark("No window can open here. Forward the port with ssh -L and open the address.")
        yield
        return
    folder = _snap_folder(program) or state / PRIVATE_FOLDER
    folder.mkdir(0o700, parents=True, exist_ok=True)
    forward = folder / f"clio-coder-{os.getpid()}.html"
    page = f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(address)}">'
    write_atomically(forward, page.encode(), 0o600)
    option = "" if program.name == OPENER else "--app="
    try:
        subprocess.Popen(
            [program, option + forward.as_uri()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # So that Ctrl-C here doesn't close the user's browser.
            start_new_session=True,
        )
        yield
    finally:
        forward.unlink(missing_ok=True)


def _find_opener(workspace: Path) -> Path | None:
    if not (IS_MAC or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return None
    found = (find_program(name, workspace) for name in (*APP_BROWSERS, OPENER))
    return next((Path(program) for program in found if program), None)


def _snap_folder(program: Path) -> Path | None:
    if program.name not in SNAPS:
        return None
    folder = Path.home() / "snap" / SNAPS[program.name] / "common"
    return folder if folder.is_dir() else None
