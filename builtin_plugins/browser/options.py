"""The browser's settings, from config.yaml, settings.yaml and variables. The later wins."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from clio_coder.schemas.browser import BrowserSettings, BrowserSetup
from clio_coder.schemas.reader import Document, FileError, read_bytes, read_file

FIELDS = {field.name: field for field in msgspec.structs.fields(BrowserSettings)}
OPEN_PORT = (
    "While your browser's debugging port is open, any program on this computer can use it to act "
    "as you, also one that the agent runs in the sandbox."
)


def read_setup(config: Path) -> BrowserSetup:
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
        yield OPEN_PORT
    elif is_unsandboxed(settings):
        why = "allow_unsandboxed is on" if settings.allow_unsandboxed else "you are root"
        yield f"The browser runs without its own sandbox, because {why}."
    for pattern in settings.granted_hosts:
        if "*" in re.sub(r"^(\w+://)?\*\.", "", pattern.strip()):
            yield f"{pattern!r} in granted_hosts allows nothing: a * may only begin *.example.org."
