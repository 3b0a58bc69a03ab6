"""Folders, layered settings and project trust."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.extensions import KeepApproved, ReviewExtensions
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.sessions import ChangeSession
from clio_coder.schemas.settings import (
    CheckTrust,
    FindDirectories,
    GrantTrust,
    LoadSettings,
    SaveSettings,
)
from clio_coder.schemas.views import Act, SlashCommand

UNSUPPORTED = (
    *("agents", "campaign", "claims", "dev", "evidence", "fleet", "interop", "memory", "panes"),
    *("playbook", "report", "reset", "semantic", "store", "systemone", "tasks", "telemetry"),
    *("uninstall", "upgrade", "usage"),
)
"""Commands of the TypeScript Clio Coder that this one doesn't have."""

PLUGIN = Plugin(
    __name__,
    {
        FindDirectories: "loading:directories",
        LoadSettings: "loading:load",
        SaveSettings: "saving:save",
        CheckTrust: "trust:check",
        GrantTrust: "trust:grant",
        Diagnose: "cli:diagnose",
        Act: "panels:act",
        SlashCommand("settings", "Show and change settings", "[filter]"): "panels:settings_command",
        SlashCommand("config", "The same as /settings", "[filter]"): "panels:settings_command",
        SlashCommand(
            "trust", "Review and approve the project's configuration", "[surface]"
        ): "panels:trust_command",
        SlashCommand("reload settings", "Read the settings files again"): "panels:reload_command",
        Command("paths", "Show where settings, data, state and caches are kept"): "cli:paths",
        Command("config", "Inspect the settings, or trust a project's files"): "cli:inspect",
        Command("config inspect", "Show each setting and where it comes from"): "cli:inspect",
        Command("config trust", "Review or approve a project's own configuration"): "cli:trust",
        Command("version", "Show the version"): "cli:version",
        **{
            Command(name, "", hidden=True, unparsed=True): "cli:unsupported" for name in UNSUPPORTED
        },
    },
    sends=(LoadSettings, SaveSettings, GrantTrust),
    sends_if_served=(ChangeSession, ReviewExtensions, KeepApproved),
)
