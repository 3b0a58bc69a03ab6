"""The servers declared for a workspace, in `mcp.yaml` or `mcpServers` JSON."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import asdict, replace

from clio_coder.builtin_plugins.common.fs import absolute_path
from clio_coder.builtin_plugins.mcp.contract import Origin, Source
from clio_coder.schemas.addons import ContentPackage
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import Document, read_file

VERSION = 1
MAX_SERVERS = 32
SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh", "pwsh", "cmd"})
ACCESS = ("network", "writable", "secrets", "unsandboxed")
"""What a server may reach, which only the user can say."""
# A default ends at the next reference, or a text of unclosed ones would take quadratic time.
_REFERENCE = re.compile(r"\$\{(\w+)(?::-((?:(?!\$\{)[^}])*))?\}")
PACKAGE_ROOT_NAMES = ("pluginRoot", "PLUGIN_ROOT", "CLAUDE_PLUGIN_ROOT")

ActionClass = Literal["read", "execute", "destructive", "unknown"]
Text = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
VariableName = Annotated[str, Meta(pattern=r"^[^\x00=]+$")]
STRICTNESS: tuple[ActionClass, ...] = ("read", "execute", "unknown", "destructive")


class Launch(Data, rename="camel", kw_only=True, omit_defaults=True):
    """How to reach a server, and how far its tools are trusted."""

    command: Text = ""
    args: Annotated[tuple[Text, ...], Meta(max_length=64)] = ()
    cwd: Text = ""
    env: dict[VariableName, Text] = {}
    url: Text = ""
    headers: dict[str, Text] = {}
    timeout_ms: Annotated[int, Meta(ge=1, le=900_000)] | None = None
    action_class: ActionClass | None = None
    tool_action_classes: dict[str, ActionClass] = {}
    network: bool | None = None
    writable: tuple[Text, ...] = ()
    secrets: tuple[Text, ...] = ()
    unsandboxed: bool = False


class YamlEntry(Launch, forbid_unknown_fields=True):
    id: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9_-]*$", max_length=32)]


class YamlFile(Data, forbid_unknown_fields=True):
    version: Literal[1] = 1
    servers: Annotated[list[YamlEntry], Meta(max_length=MAX_SERVERS)] = []


class JsonEntry(Launch):
    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    disabled: bool = False


def _entries(document: Document, *, is_yaml: bool) -> list[Document]:
    """Return the part of a file for each server, so that a bad one need not spoil the others."""
    if document.value is None:
        return []
    if not isinstance(document.value, dict):
        raise document.error(f"must be a mapping with {'servers' if is_yaml else 'mcpServers'}")
    listed = document.at("servers" if is_yaml else "mcpServers")
    keys: Collection[int | str]
    if is_yaml:
        _check_top_level(document)
        keys = range(len(listed.convert(list[object] | None) or ()))
    elif document.value and "mcpServers" not in document.value:
        raise document.error("has no key mcpServers")
    else:
        keys = listed.convert(dict[str, object] | None) or {}
    if len(keys) > MAX_SERVERS:
        raise listed.error(f"has more than {MAX_SERVERS} servers")
    return [listed.at(key) for key in keys]


def _check_top_level(document: Document) -> None:
    version = document.at("version")
    if isinstance(version.value, int) and version.value > VERSION:
        raise version.error("is newer than this clio-coder reads. Upgrade it")
    emptied = Document(document.source, document.value | {"servers": []}, document.lines)
    emptied.convert(YamlFile, closed=True)


def _read_entry(part: Document, *, is_yaml: bool) -> tuple[str, Launch] | None:
    """Return a server's id and launch, or None if it is switched off."""
    entry: YamlEntry | JsonEntry
    if is_yaml:
        entry = part.convert(YamlEntry, closed=True)
        server_id = entry.id
        _check_command(entry.command, part.at("command"))
    else:
        entry = part.convert(JsonEntry)
        if entry.disabled:
            return None
        if entry.type == "sse":
            raise part.at("type").error("sse is not supported. Use the server's http address")
        server_id = re.sub(r"[^a-z0-9_-]+", "-", str(part.key[-1]).lower()).strip("_-")[:32]
        if not server_id:
            raise part.error("needs a letter from a to z, or a digit, in its name")
    if bool(entry.command) == bool(entry.url):
        raise part.error("needs either a command or a url")
    if "__" in f"{server_id}_":
        raise part.error("its id can't hold __ or end in _, as __ marks where a tool's name begins")
    if "=" in entry.command:
        raise part.at("command").error("must be a program. Put variables under env")
    fields = asdict(entry)
    return server_id, Launch(**{name: fields[name] for name in Launch.__struct_fields__})


def _check_command(command: str, at: Document) -> None:
    if os.path.basename(command) in SHELLS:
        raise at.error("can't be a shell. Name the server's own program")
    if not os.path.isabs(command) and len(command.split()) > 1:
        raise at.error("must be one word. Put the rest under args")


class ServerConfig(Data):
    """One declared server, with where it comes from and whether it is trusted."""

    id: str
    origin: Origin
    source: str
    launch: Launch
    base: Path
    """The folder that it starts in, and that a relative `cwd` is taken from."""
    package: ContentPackage | None = None
    trust: Literal["trusted", "untrusted", "changed"] = "trusted"

    @property
    def needs_trust(self) -> bool:
        return self.origin in ("project", "plugin")

    @property
    def prefix(self) -> str:
        return f"mcp_{self.id}__"

    def class_of(self, tool: str) -> ActionClass:
        """Only the user can lower a class: a project's own list can only raise it."""
        general = self.launch.action_class or "unknown"
        own = self.launch.tool_action_classes.get(tool, general)
        return max(general, own, key=STRICTNESS.index) if self.needs_trust else own


def expanded(server: ServerConfig) -> Launch:
    """Fill in `${NAME}` and `${NAME:-default}`."""
    known = dict(os.environ)
    if server.package:
        known |= dict.fromkeys(PACKAGE_ROOT_NAMES, str(server.package.folder))

    def value(found: re.Match[str]) -> str:
        if found[1] not in known and found[2] is None:
            raise UserError(f"{server.source} uses {found[0]} for {server.id}. Set that variable.")
        return known.get(found[1]) or found[2] or ""

    def fill(text: str) -> str:
        return _REFERENCE.sub(value, text)

    launch = server.launch
    return replace(
        launch,
        command=fill(launch.command),
        args=tuple(map(fill, launch.args)),
        cwd=str(absolute_path(server.base, fill(launch.cwd))),
        env={name: fill(text) for name, text in launch.env.items()},
        url=fill(launch.url),
        headers={name: fill(text) for name, text in launch.headers.items()},
    )


def read_sources(
    sources: list[Source], workspace: Path
) -> tuple[dict[str, ServerConfig], list[str]]:
    """Return the servers and the problems. The first with an id wins, so the user's entry stays."""
    servers: dict[str, ServerConfig] = {}
    problems: list[str] = []
    for source in sources:
        try:
            for server in _read_source(source, workspace, problems):
                if (first := servers.setdefault(server.id, server)) is not server:
                    problem = f"{server.id} is already declared in {first.source}."
                    problems.append(f"{server.source}: {problem}")
        except FileNotFoundError:
            problems.append(f"{source.path} is a link that leads nowhere.")
        except UserError as error:
            problems.append(str(error))
    return servers, problems


def _read_source(source: Source, workspace: Path, problems: list[str]) -> Iterator[ServerConfig]:
    origin, path, package = source
    is_yaml = path.suffix == ".yaml"
    folder = path.parent.parent if is_yaml else path.parent  # The YAML lies in .clio-coder/.
    base = workspace if origin == "user" else folder
    for part in _entries(read_file(path), is_yaml=is_yaml):
        try:
            if found := _read_entry(part, is_yaml=is_yaml):
                server = ServerConfig(found[0], origin, str(path), found[1], base, package)
                if server.needs_trust:
                    _check_no_user_keys(part)
                yield server
        except UserError as error:
            problems.append(str(error))


def _check_no_user_keys(part: Document) -> None:
    for key in ("actionClass", *ACCESS):
        if part.at(key).value is not None:
            raise part.at(key).error("is the user's to choose, with: clio-coder mcp trust")


def from_editor(given: Mapping[str, Mapping[str, Any]], workspace: Path) -> list[ServerConfig]:
    document = Document("the editor's MCP servers", {"mcpServers": dict(given)})
    found = (_read_entry(part, is_yaml=False) for part in _entries(document, is_yaml=False))
    return [
        ServerConfig(server_id, "editor", "the editor", launch, workspace)
        for server_id, launch in filter(None, found)
    ]
