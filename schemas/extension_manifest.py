"""The format of `clio-coder-extension.yaml`."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from clio_coder.schemas.bus import Data
from clio_coder.schemas.extensions import Point

FILE_NAMES = tuple(f"clio-coder-extension.{suffix}" for suffix in ("yaml", "yml", "json"))
FORMAT_LEVEL = "0.8.4"
ID_PATTERN = r"^[a-z0-9][a-z0-9._-]*[a-z0-9]$"

Id = Annotated[str, Meta(pattern=ID_PATTERN, max_length=80)]
Text = Annotated[str, Meta(min_length=1)]
Text60 = Annotated[str, Meta(min_length=1, max_length=60)]
Text240 = Annotated[str, Meta(min_length=1, max_length=240)]
Text1000 = Annotated[str, Meta(min_length=1, max_length=1000)]
ToolName = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9]*(_[a-z0-9]+)*$", max_length=40)]
ActionId = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_.-]{0,63}$")]
Timeout = Annotated[int, Meta(ge=100, le=300_000)]
Host = Annotated[str, Meta(pattern=r"^(\*\.)?[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?$")]
Policy = Literal["pass", "block"]
Access = Literal["prompt", "tool-args", "tool-results", "assistant-text"]
UiSlot = Literal["status", "band", "card", "toast", "panel", "dock", "interview"]
Region = Literal["header", "board", "islands", "rail", "footer"]
EventName = Literal[
    "session_open", "session_close", "turn_start", "turn_end", "tool_end",
    "permission_requested", "permission_resolved", "safety_blocked",
    "dispatch_started", "dispatch_completed", "dispatch_failed",
    "compaction_end", "budget_alert", "fs_changed", "workspace_enter", "workspace_leave",
]  # fmt: skip


class Closed(Data, rename="camel", forbid_unknown_fields=True):
    pass


class CommandEntry(Closed):
    """A slash command, typed as /ext:<id>:<name>."""

    name: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_-]*$", max_length=40)]
    description: Text240
    timeout_ms: Timeout = 30_000
    replaces: Literal["prompt"] | None = None


class Tick(Closed):
    """A timer from 5 s to 1 h: milliseconds, or digits with ms, s or m."""

    tick: int | Annotated[str, Meta(pattern=r"^[0-9]{1,9}(ms|s|m)$")]


class HookEntry(Closed):
    """A point at which the code is consulted. A before_tool hook that fails refuses the call,
    unless onTimeout or onError says pass."""

    on: Point
    tools: Annotated[tuple[Text240, ...], Meta(min_length=1, max_length=32)] | None = None
    timeout_ms: Annotated[int, Meta(ge=50, le=60_000)] = 250
    on_timeout: Policy | None = None
    on_error: Policy | None = None


class ToolEntry(Closed):
    """A tool that the model calls as extension_<id>__<name>."""

    name: ToolName
    description: Text1000
    input_schema: dict[str, Any]
    action_class: Literal["execute", "read", "write"] = "execute"
    timeout_ms: Timeout = 30_000
    read_only: bool = False
    idempotent: bool = False


class Key(Closed):
    key: Annotated[str, Meta(pattern=r"^[a-z0-9]$")]
    action: ActionId
    label: Text60


class WorkspaceEntry(Closed):
    """A layout that the extension fills while the user is in it."""

    id: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9-]*$", max_length=40)]
    title: Text60
    regions: Annotated[tuple[Region, ...], Meta(min_length=1)]
    board: Literal["band", "island"] | None = None
    skin: Text240 | None = None
    keys: Annotated[tuple[Key, ...], Meta(max_length=12)] | None = None


class Folders(Closed):
    """Read: workspace, home, or a path. Write: store, workspace, or a folder inside it."""

    read: Annotated[tuple[Text240, ...], Meta(max_length=16)] = ()
    write: Annotated[tuple[Text240, ...], Meta(max_length=16)] = ()


class Permissions(Closed):
    """What the sandbox lets the process reach."""

    fs: Folders = Folders()
    exec: bool = False
    net: bool | Annotated[tuple[Host, ...], Meta(min_length=1, max_length=32)] = False


class State(Closed):
    """Which tables the code may use: one for each session, and one that lasts."""

    session: bool = False
    store: bool = False


class Services(Closed):
    embedding: bool = False


class Option(Closed):
    """A value that the user may set. Only a secret may lack a default, and must then be set."""

    key: Annotated[str, Meta(pattern=r"^[a-zA-Z][a-zA-Z0-9]*$", max_length=40)]
    type: Literal["string", "number", "boolean", "secret"]
    default: str | int | float | bool | None = None
    description: str = ""
    options: Annotated[tuple[str, ...], Meta(max_length=16)] = ()


class Runtime(Closed):
    """The capability envelope: all that the extension's process may do."""

    api: Literal[1, 2]
    entrypoint: Text240
    commands: Annotated[tuple[CommandEntry, ...], Meta(max_length=32)] = ()
    events: tuple[EventName | Tick, ...] = ()
    watch: Annotated[tuple[Text240, ...], Meta(max_length=8)] = ()
    hooks: Annotated[tuple[HookEntry, ...], Meta(max_length=16)] = ()
    tools: Annotated[tuple[ToolEntry, ...], Meta(max_length=32)] = ()
    promote: Annotated[tuple[str, ...], Meta(max_length=4)] = ()
    ui: tuple[UiSlot, ...] = ()
    workspaces: Annotated[tuple[WorkspaceEntry, ...], Meta(max_length=4)] = ()
    access: tuple[Access, ...] = ()
    permissions: Permissions = Permissions()
    state: State = State()
    services: Services = Services()
    config: Annotated[tuple[Option, ...], Meta(max_length=24)] = ()
    requires: Annotated[tuple[Text240, ...], Meta(max_length=32)] = ()

    @property
    def secrets(self) -> list[str]:
        return [option.key for option in self.config if option.type == "secret"]

    @property
    def event_names(self) -> list[str]:
        return ["tick" if isinstance(event, Tick) else event for event in self.events]

    @property
    def is_python(self) -> bool:
        return self.entrypoint.endswith(".py")

    @property
    def needs_types(self) -> bool:
        return self.entrypoint.endswith("ts")


class CommandTool(Closed):
    """A script that runs once for each call, contained as a shell command is."""

    name: ToolName
    description: Text1000
    runtime: Literal["node", "python3"]
    entrypoint: Text240
    input_schema: dict[str, Any]
    timeout_ms: Annotated[int, Meta(ge=1, le=300_000)] = 120_000
    max_output_bytes: Annotated[int, Meta(ge=1, le=1 << 20)] = 600_000


class Capabilities(Closed):
    tools: Annotated[tuple[CommandTool, ...], Meta(min_length=1, max_length=32)] = ()


class Compatibility(Closed):
    clio: Annotated[str, Meta(min_length=1, max_length=256)] | None = None


class ExtensionManifest(Closed):
    """A clio-coder extension."""

    id: Id
    version: Text
    description: Text
    name: Text | None = None
    compatibility: Compatibility = Compatibility()
    plugin: Text | None = None
    ignorable: Annotated[tuple[Text240, ...], Meta(max_length=32)] = ()
    runtime: Runtime | None = None
    capabilities: Capabilities = Capabilities()

    @property
    def all_tools(self) -> list[ToolEntry | CommandTool]:
        return [*(self.runtime.tools if self.runtime else ()), *self.capabilities.tools]

    def tool_name(self, name: str) -> str:
        return f"extension_{self.id}__{name}"
