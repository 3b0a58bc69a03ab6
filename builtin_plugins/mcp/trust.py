"""What a server is allowed: the user's approval of it, and the sandbox that it starts in."""

import hashlib
import os
import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import absolute_path, is_under, resolved, write_atomically
from clio_coder.builtin_plugins.common.locks import locked
from clio_coder.builtin_plugins.common.net import is_listed, parse_url
from clio_coder.builtin_plugins.common.storage import read_stored
from clio_coder.builtin_plugins.mcp.declarations import (
    ACCESS,
    ActionClass,
    ServerConfig,
    expanded,
)
from clio_coder.schemas.bus import Data
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.reader import FileError
from clio_coder.schemas.sandbox import Confinement, SandboxSettings, Spawn
from clio_coder.schemas.settings import Settings

_INHERITED = re.compile(
    r"HOME|LOGNAME|USER|PATH|PWD|SHELL|TERM|TMPDIR|TZ|LANG|LC_\w+|XDG_\w+_HOME"
    r"|(?i:(HTTPS?|ALL|NO)_PROXY)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)
VERSION = 1


def obstacle(server: ServerConfig, confinement: Confinement) -> str:
    """Say why the server can't be used from here, if it can't."""
    safety = confinement.settings.of(SandboxSettings)
    if server.trust != "trusted":
        cause = "changed since approval" if server.trust == "changed" else "not yet trusted"
        return f"{cause}. To review: clio-coder mcp trust {server.id}"
    if not confinement.network:
        return "this run has no network"
    if safety.network == "off" and (server.launch.url or server.launch.network):
        return "it goes online, and safety.network is off"
    if safety.network == "allowlist" and server.launch.url:
        try:
            url = parse_url(expanded(server).url)
        except UserError as error:
            return str(error).rstrip(".")
        if not is_listed(url.host.removesuffix("."), url.port, safety.network_allowlist):
            return f"{url.authority} is not in safety.networkAllowlist"
    return ""


def spawn_of(server: ServerConfig, confinement: Confinement) -> Spawn:
    launch, safety = expanded(server), confinement.settings.of(SandboxSettings)
    if not os.path.isdir(launch.cwd):
        raise UserError(f"its folder {launch.cwd} does not exist.")
    # The project's own environment, which the agent can write, must not come first.
    env = {"PATH": os.environ.get("PATH", os.defpath), **launch.env}
    if not server.needs_trust and not server.launch.cwd and launch.args[:1] == ("-m",):
        # Python would else import from the workspace first, which the agent can write.
        env.setdefault("PYTHONSAFEPATH", "1")
    kept = {*env, *safety.sandbox_pass_env}
    # Naming what to drop keeps every value off the command line, which others can read.
    dropped = [f"-u{n}" for n in os.environ if not (n in kept or _INHERITED.fullmatch(n))]
    if "VIRTUAL_ENV" not in kept:
        dropped.append("-uVIRTUAL_ENV")
    is_offline = launch.network is False
    needs_sandbox = is_offline or safety.network != "open" or safety.sandbox == "required"
    writable = confinement.also_writable + tuple(
        absolute_path(server.base, n) for n in launch.writable
    )
    secrets = tuple(absolute_path(server.base, name) for name in launch.secrets)
    return Spawn(
        replace(
            confinement,
            network=not is_offline,
            also_writable=writable,
            unhidden=secrets,
        ),
        ("/usr/bin/env", *dropped, "--", os.path.expanduser(launch.command), *launch.args),
        Path(launch.cwd),
        env,
        unsandboxed=launch.unsandboxed and not needs_sandbox,
        must_contain=is_offline,
        with_input=True,
        errors_apart=True,
        is_service=True,
    )


class Approval(Data, rename="camel"):
    digest: str
    action_class: ActionClass = "unknown"
    network: bool | None = None
    writable: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    unsandboxed: bool = False


class TrustRecord(Data):
    version: int = VERSION
    approvals: dict[str, Approval] = {}


def named_files(server: ServerConfig, root: Path) -> list[Path]:
    """Return the files of the project or the package that the entry names."""
    try:
        launch = expanded(server)
    except UserError:
        return []  # It can't start like this, and its digest changes once it can.
    words = (launch.command, *launch.args, *launch.env.values())
    names = {form for word in words for form in (word, word.partition("=")[2]) if form}
    paths = (Path(os.path.normpath(absolute_path(Path(launch.cwd), name))) for name in names)
    roots = (root, server.base)
    inside = (path for path in paths if is_under(path, roots) or is_under(resolved(path), roots))
    return sorted(set(filter(os.path.isfile, inside)))


def digest_of(server: ServerConfig, root: Path) -> str:
    declared = replace(
        server.launch, action_class=None, network=None, writable=(), secrets=(), unsandboxed=False
    )
    package = server.package and server.package.digest
    files = [_file_digest(path) for path in named_files(server, root)]
    return hashlib.sha256(msgspec.json.encode([declared, package, files])).hexdigest()


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


class Approvals:
    """The user's approvals of the servers of projects and plugins, in `mcp-trust.json`."""

    def __init__(self, settings: Settings) -> None:
        self._path = settings.directories.config / "mcp-trust.json"
        self._root = settings.project_root

    def with_trust(self, server: ServerConfig) -> ServerConfig:
        """Return the server with its trust as it stands now, and the class that the user gave."""
        if not server.needs_trust:
            return server
        approval = self._read().approvals.get(_key(server))
        if approval is None or approval.digest != digest_of(server, self._root):
            return replace(server, trust="changed" if approval else "untrusted")
        chosen = {name: getattr(approval, name) for name in ("action_class", *ACCESS)}
        return replace(server, trust="trusted", launch=replace(server.launch, **chosen))

    def record(self, server: ServerConfig, approval: Approval | None) -> None:
        with locked(self._path):
            approvals = {k: v for k, v in self._read().approvals.items() if k != _key(server)}
            if approval:
                approvals[_key(server)] = approval
            data = msgspec.json.encode(TrustRecord(VERSION, approvals))
            write_atomically(self._path, data, 0o600)

    def _read(self) -> TrustRecord:
        try:
            return read_stored(self._path, TrustRecord, VERSION)
        except FileError:
            # A damaged record approves nothing, and the next approval replaces it.
            return TrustRecord()


def _key(server: ServerConfig) -> str:
    return ascii(f"{resolved(server.base)}#{server.id}")[1:-1]
