"""Installs extensions and runs them, each in a sandbox, along with the hooks of `hooks.yaml`."""

from clio_coder.builtin_plugins.extensions.declared import ExtensionOptions, ExtensionSettings
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import agent, extensions, sessions, settings, views
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.library import ListPackages
from clio_coder.schemas.models import RequestSent
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.policy import ListPathRules
from clio_coder.schemas.sandbox import DescribeSandbox, RunToEnd, Spawn
from clio_coder.schemas.tools import AdmitCall, ForeignToolRequest, ReviewResult

MOST_FOR_AN_EXTENSION = Envelope(
    sends=(sessions.Notice, views.ViewShown, views.ViewCleared, views.AskUser),
    handles=(extensions.RunHook, ForeignToolRequest, views.RunSlashCommand, views.Act),
    listens=(extensions.Observed,),
    sees=frozenset({"prompt", "tool-args", "tool-results", "assistant-text"}),
)
OVERHEARD = (
    *(sessions.SessionClosed, sessions.Recorded, RequestSent),
    *(agent.TurnEnded, agent.Compacting, views.QuestionAsked, views.QuestionSettled),
)
COMMANDS = {
    "init": ("authoring:init", "Start a package from a template"),
    "validate": ("authoring:validate", "Check a package, and show what it asks for"),
    "test": ("authoring:run_tests", "Run a package's tests"),
    "install": ("installing:install", "Review a package and install it"),
    "update": ("installing:update", "Fetch an extension again, and show what changed"),
    "config": ("configuring:configure", "Set an extension's options, secrets and environment"),
    "logs": ("cli:logs", "Show what an extension has printed"),
    "list": ("cli:list_installed", "List the installed extensions"),
    "discover": ("cli:discover", "List the packages in a folder"),
    "enable": ("cli:enable", "Let an extension load again"),
    "disable": ("cli:disable", "Keep an extension from loading"),
    "remove": ("cli:remove", "Remove an extension"),
    "run": ("cli:run", "Run one command of an extension"),
}


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(settings.CheckTrust, settings.LoadSettings, settings.FindDirectories),
            *(Spawn, RunToEnd, DescribeSandbox, agent.Tell, agent.RequireTool),
            *(extensions.RunHook, extensions.Observed, sessions.Notice, sessions.TallySession),
            *(settings.SaveSettings, settings.GrantTrust, views.ViewShown),
        ),
        sends_if_served=(ListPackages,),
        handles=(
            *(sessions.PrepareSession, views.RunSlashCommand, views.Act),
            *(Diagnose, extensions.ReviewExtensions, extensions.KeepApproved, ListPathRules),
        ),
        listens=(sessions.SessionDeleted,),
        overhears=OVERHEARD,
        guards=tuple(
            (gate, "hooks")
            for gate in (AdmitCall, ReviewResult, agent.SubmitPrompt, agent.FinishTurn)
        ),
        hosts=MOST_FOR_AN_EXTENSION,
    )
    return Manifest("Installs and runs extensions and hooks", envelope)


@hookimpl
def connect(bus: Bus) -> None:
    from clio_coder.builtin_plugins.extensions.service import Service

    Service(bus).wire(OVERHEARD)


@hookimpl
def settings_sections() -> list[type[settings.Section]]:
    return [ExtensionOptions, ExtensionSettings]


@hookimpl
def commands() -> list[Command]:
    return [
        Command("extensions", "cli:list_installed", "Write, install and manage extensions"),
        Command("ext", "cli:list_installed", "", hidden=True),
        *(
            Command(f"{group} {word}", *rest, hidden=group == "ext")
            for group in ("extensions", "ext")
            for word, rest in COMMANDS.items()
        ),
    ]


@hookimpl
def slash_commands() -> list[views.SlashCommand]:
    return [
        views.SlashCommand(
            "extensions", "Show extensions and hooks", "[reload|dev [FOLDER]|mute ID|unmute ID]"
        ),
        views.SlashCommand("reload extensions", "Load extensions and hooks again"),
    ]
