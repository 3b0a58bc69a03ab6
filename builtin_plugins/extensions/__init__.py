"""Installs extensions and runs them, each in a sandbox, along with the hooks of `hooks.yaml`."""

from clio_coder.builtin_plugins.common.plugin import Guard, IfLoaded, Plugin
from clio_coder.builtin_plugins.extensions.contract import ExtensionOptions, ExtensionSettings
from clio_coder.schemas import agent, extensions, sessions, settings, views
from clio_coder.schemas.addons import ListPackages
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.models import RequestSent
from clio_coder.schemas.plugins import Command, Envelope
from clio_coder.schemas.policy import ListPathRules
from clio_coder.schemas.sandbox import DescribeSandbox, RunToEnd, Spawn
from clio_coder.schemas.tools import AdmitCall, ForeignToolRequest, ReviewResult

MAX_EXTENSION_ENVELOPE = Envelope(
    sends=(sessions.Notice, views.ViewShown, views.ViewCleared, views.AskUser),
    handles=(extensions.RunHook, ForeignToolRequest, views.RunSlashCommand, views.Act),
    listens=(extensions.Observed,),
    sees=frozenset({"prompt", "tool-args", "tool-results", "assistant-text"}),
)
OBSERVED = (
    *(sessions.SessionClosed, sessions.Recorded, RequestSent),
    *(agent.TurnEnded, agent.Compacting, views.QuestionAsked, views.QuestionSettled),
)
COMMANDS = {
    "init": ("cli.authoring:init", "Start a package from a template"),
    "validate": ("cli.authoring:validate", "Check a package, and show what it asks for"),
    "test": ("cli.authoring:run_tests", "Run a package's tests"),
    "install": ("cli.install:install", "Review a package and install it"),
    "update": ("cli.install:update", "Fetch an extension again, and show what changed"),
    "config": ("cli.config:configure", "Set an extension's options, secrets and environment"),
    "logs": ("cli.manage:logs", "Show what an extension has printed"),
    "list": ("cli.manage:list_installed", "List the installed extensions"),
    "discover": ("cli.manage:discover", "List the packages in a folder"),
    "enable": ("cli.manage:enable", "Let an extension load again"),
    "disable": ("cli.manage:disable", "Keep an extension from loading"),
    "remove": ("cli.manage:remove", "Remove an extension"),
    "run": ("cli.manage:run", "Run one command of an extension"),
}
GATES = (AdmitCall, ReviewResult, agent.SubmitPrompt, agent.FinishTurn)

PLUGIN = Plugin(
    __name__,
    {
        sessions.PrepareSession: "service:ExtensionService.prepare",
        views.Act: "service:ExtensionService.act",
        Diagnose: "review:diagnose",
        extensions.ReviewExtensions: "review:review_project",
        extensions.KeepApproved: "catalog:keep_approved",
        ListPathRules: "service:ExtensionService.path_rules",
        sessions.SessionDeleted: "service:ExtensionService.delete_state",
        Command("extensions", "Write, install and manage extensions"): "cli.manage:list_installed",
        Command("ext", "", hidden=True): "cli.manage:list_installed",
        **{
            Command(f"{group} {word}", summary, hidden=group == "ext"): handler
            for group in ("extensions", "ext")
            for word, (handler, summary) in COMMANDS.items()
        },
        **{IfLoaded(event): "service:ExtensionService.observe" for event in OBSERVED},
        # Every hook has a far shorter limit of its own.
        **{Guard(gate, "hooks", seconds=3600): "service:ExtensionService.guard" for gate in GATES},
        views.SlashCommand(
            "extensions", "Show extensions and hooks", "[reload|dev [FOLDER]|mute ID|unmute ID]"
        ): "service:ExtensionService.run_command",
        views.SlashCommand(
            "reload extensions", "Load extensions and hooks again"
        ): "service:ExtensionService.run_command",
    },
    sends=(
        *(settings.CheckTrust, settings.LoadSettings, settings.FindDirectories),
        *(Spawn, RunToEnd, DescribeSandbox, agent.AddNote, agent.RequireTool),
        *(extensions.RunHook, extensions.Observed, sessions.Notice, sessions.GetSessionTotals),
        *(settings.SaveSettings, settings.GrantTrust, views.ViewShown),
    ),
    sends_if_served=(ListPackages,),
    hosts=MAX_EXTENSION_ENVELOPE,
    settings=[ExtensionOptions, ExtensionSettings],
)
