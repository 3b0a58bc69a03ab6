"""Running programs contained, and keeping secrets out of what they print."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Protocol

from msgspec import Meta

from clio_coder.schemas.bus import Data, Request
from clio_coder.schemas.policy import PathRule
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import Section, Settings


class SandboxSettings(Section):
    path = "safety"
    guarded = True
    tightens = {
        "sandbox": ("off", "auto", "required"),
        "network": ("open", "allowlist", "off"),
        "sandbox_network": (True, False),
    }

    sandbox: Literal["auto", "required", "off"] = "auto"
    """With `required`, nothing runs unless it is contained."""
    accept_partial_sandbox: bool = False
    """Whether `required` takes Landlock, which guards nothing inside the workspace."""
    scratch_roots: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    """Further folders that contained commands may write."""
    sandbox_pass_env: tuple[str, ...] = ()
    """Secret variables that contained commands may see."""
    sandbox_unix_sockets: Literal["block", "owned", "allow"] = "owned"
    """`owned` allows a command the Unix sockets that it made itself, and `block` none."""
    sandbox_network: bool = False
    """Whether workers may go online."""
    network: Literal["open", "allowlist", "off"] = "open"
    """What contained commands and `web_fetch` may reach."""
    network_allowlist: tuple[str, ...] = ()
    """The hosts that `allowlist` lets through."""


class Confinement(Data):
    """What a program may reach. Secrets are hidden from it and our own files are read-only."""

    settings: Settings
    workspace: Path
    read_only: bool = False
    network: bool = True
    is_worktree: bool = False
    also_writable: tuple[Path, ...] = ()
    only_readable: tuple[Path, ...] | None = None
    """For code that is not the user's. It can read these and the system's programs and libraries,
    write `also_writable` alone, and gets no variables but those of `Spawn.env`."""
    hosts: tuple[str, ...] | None = None
    """The only hosts that it may reach, spelled as in `safety.networkAllowlist`, within that."""
    session_id: str | None = None
    """Whose undo log gets its changes."""
    unhidden: tuple[Path, ...] = ()
    """Secrets that the user lets it read. Our own are never among them."""
    path_rules: tuple[PathRule, ...] = ()
    """The sandbox fills these in, for the session."""

    @property
    def may_change_project(self) -> bool:
        inside = (path.is_relative_to(self.workspace) for path in self.also_writable)
        return self.only_readable is None or any(inside)


def confinement_of(session: Session) -> Confinement:
    authority = session.authority
    return Confinement(
        session.settings,
        session.workspace,
        authority.read_only,
        authority.network,
        session.is_worktree,
        () if authority.read_only else session.added_folders,
        session_id=session.id,
    )


class Containment(Data):
    """What the backend really enforces here, as a probe found."""

    backend: Literal["bwrap", "seatbelt", "landlock"] | None
    guards_inside_roots: bool
    """Whether secret files and git's control files are safe within the writable roots too."""
    writable: tuple[Path, ...]
    protected: tuple[Path, ...]
    """Read-only even below a writable root."""
    problem: str = ""
    """Why there is no backend or only a partial one, and the fix."""
    refuses: bool = False
    """Whether `safety.sandbox: required` or `safety.network` is unmet, so that nothing may run."""
    intercepts: bool = False
    """Whether each change to a file is stopped until the file has been saved."""


class DescribeSandbox(Request[Containment]):
    confinement: Confinement


class Process(Protocol):
    """A program and everything that it starts. Its owner must `stop` it."""

    @property
    def contained(self) -> bool: ...

    async def send(self, data: bytes) -> None: ...

    async def close_input(self) -> None: ...

    async def receive(self) -> bytes:
        """Return some output, or nothing at its end."""

    async def receive_errors(self) -> bytes:
        """The same for standard error, if it was kept apart."""

    async def wait(self) -> int:
        """Return the program's exit code, 128 + n for signal n. Its children may live on."""

    async def stop(self) -> int:
        """End whatever still runs, even under cancellation. Return how many processes that was."""


class Spawn(Request[Process]):
    """Start a program with no terminal. It never outlives us.

    With no backend it runs uncontained, unless the settings or `must_contain` forbid that.
    """

    confinement: Confinement
    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str] = {}
    """On top of the user's variables, less the secret ones."""
    unsandboxed: bool = False
    must_contain: bool = False
    with_input: bool = False
    errors_apart: bool = False
    redacted: bool = False
    """Whether its output comes without known secrets, however that is split."""
    is_service: bool = False
    """It runs for a whole session, so the user's own changes to git's files must stand."""


class Completed(Data):
    exit_code: int | None
    """None if it ran out of time or printed too much."""
    stdout: bytes
    stderr: bytes
    seconds: float
    overflowed: bool = False


class RunToEnd(Request[Completed]):
    """Spawn a program, collect both streams apart, and stop what it leaves behind."""

    spawn: Spawn
    timeout_seconds: float
    max_output_bytes: int = 1 << 20
    input: bytes = b""


class ExplainCommandEffects(Request[str]):
    """After a command: compare git's control files, and return what the model should know of that
    and of any failure in `output` that the sandbox caused. Empty if there is nothing to say."""

    confinement: Confinement
    exit_code: int | None
    output: str


class Redact(Request[str]):
    """Return the text without the secret values that we know of."""

    settings: Settings
    workspace: Path
    text: str
    by_shape: bool = False
    """Whether what only looks like a key goes too, as in a file that a tool reads."""


class FindUnpushedSecrets(Request[list[str]]):
    """Return the files through which a push would publish a secret."""

    confinement: Confinement
    folder: Path
    arguments: tuple[str, ...]
