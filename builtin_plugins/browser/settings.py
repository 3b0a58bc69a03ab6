"""The browser's settings, and finding or downloading the program that they name."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import trio

from clio_coder.builtin_plugins.browser.addresses import is_restricted
from clio_coder.builtin_plugins.common.process import find_program
from clio_coder.builtin_plugins.common.text import one_line
from clio_coder.schemas.browser import BrowserSettings, BrowserSetup
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import Document, FileError, read_bytes, read_file
from clio_coder.schemas.sessions import Session

FIELDS = {field.name: field for field in msgspec.structs.fields(BrowserSettings)}
OPEN_PORT_WARNING = (
    "While your browser's debugging port is open, any program on this computer can use it to act "
    "as you, also one that the agent runs in the sandbox."
)
_PROGRAMS = {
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
_DOWNLOAD_FOLDER = "browsers"


def read_setup(config: Path) -> BrowserSetup:
    """Read config.yaml, settings.yaml and the variables. The later wins."""
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    ignored = []
    for source, name, part in (*_in_files(config), *_in_variables()):
        if name not in FIELDS:
            ignored.append(f"Ignored {part.error(part.describe_unknown(tuple(FIELDS)))}")
        elif part.value is not None:
            values[name], sources[name] = part.convert(FIELDS[name].type), source
    settings = BrowserSettings(**values)
    return BrowserSetup(settings, sources, (*_warnings(settings), *ignored))


def is_unsandboxed(settings: BrowserSettings) -> bool:
    # Chromium's sandbox refuses to start as root.
    return settings.allow_unsandboxed or os.geteuid() == 0


def _in_files(config: Path) -> Iterator[tuple[str, str, Document]]:
    for source in ("config.yaml", "settings.yaml"):
        try:
            document = read_file(config / source)
        except FileNotFoundError:
            continue
        for key in document.convert(dict[str, Any] | None) or ():
            if key != "browser" and key.lower() == "browser":
                raise document.at(key).error("must be written browser, in small letters")
        section = document.at("browser")
        for name in section.convert(dict[str, Any] | None) or ():
            yield source, name, section.at(name)


def _in_variables() -> Iterator[tuple[str, str, Document]]:
    for name, field in FIELDS.items():
        variable = f"CLIO_BROWSER_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            yield variable, name, Document(variable, _parsed(text, field.default, variable))


def _parsed(text: str, default: object, variable: str) -> object:
    if isinstance(default, str):
        return text
    if isinstance(default, tuple) and not text.startswith("["):
        return text.replace(",", " ").split()
    if isinstance(default, bool):
        try:
            return msgspec.convert(text, bool, strict=False)
        except msgspec.ValidationError:
            raise FileError(variable, "must be true or false") from None
    return read_bytes(text, variable).value


def _warnings(settings: BrowserSettings) -> Iterator[str]:
    if settings.backend == "cdp":
        yield OPEN_PORT_WARNING
    elif is_unsandboxed(settings):
        why = "allow_unsandboxed is on" if settings.allow_unsandboxed else "you are root"
        yield f"The browser runs without its own sandbox, because {why}."
    for pattern in settings.granted_hosts:
        if "*" in re.sub(r"^(\w+://)?\*\.", "", pattern.strip()):
            yield f"{pattern!r} in granted_hosts allows nothing: a * may only begin *.example.org."


def _find_browser(channel: str, workspace: Path, cache: Path) -> str | None:
    for name in _PROGRAMS[channel]:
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


def _not_installed(channel: str) -> str:
    return f"browser.channel is {channel}, which is not installed. Install it, or choose chromium."


async def obtain_browser(channel: str, session: Session) -> str:
    cache = session.settings.directories.cache
    if found := _find_browser(channel, session.workspace, cache):
        return found
    if channel != "chromium":
        raise UserError(_not_installed(channel))
    cause = "safety.network doesn't allow it"
    if not is_restricted(session):
        done = await trio.run_process(
            [sys.executable, "-I", "-m", "playwright", "install", "--no-shell", "chromium"],
            env=os.environ | {"PLAYWRIGHT_BROWSERS_PATH": str(cache / _DOWNLOAD_FOLDER)},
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
    for marker in sorted(
        (cache / _DOWNLOAD_FOLDER).glob("chromium-*/INSTALLATION_COMPLETE"), reverse=True
    ):
        for pattern in ("*/chrome", "*/*.app/Contents/MacOS/*"):
            for program in marker.parent.glob(pattern):
                return str(program)
    return None


def describe_setup(settings: BrowserSettings, request: Diagnose) -> Finding:
    if not find_spec("playwright"):
        return Finding("INFO", "browser", "The optional part 'browser' is not installed.")
    if settings.backend == "cdp":
        return Finding("OK", "browser", f"Attaches to {settings.cdp_url} when a page opens.")
    cache = request.settings.directories.cache
    if program := _find_browser(settings.channel, request.workspace, cache):
        return Finding("OK", "browser", f"{program}, with the profile {settings.profile}.")
    if settings.channel == "chromium":
        return Finding("INFO", "browser", "Chromium will be downloaded when a page first opens.")
    return Finding("WARN", "browser", _not_installed(settings.channel))
