"""Folders, layered settings and project trust."""

from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.extensions import KeepApproved, ReviewExtensions
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.sessions import ChangeSession, Session
from clio_coder.schemas.settings import (
    CheckTrust,
    FindDirectories,
    GrantTrust,
    LoadSettings,
    SaveSettings,
)
from clio_coder.schemas.views import Act, RunSlashCommand, SlashCommand

UNSUPPORTED = (
    *("agents", "campaign", "claims", "dev", "evidence", "fleet", "interop", "memory", "panes"),
    *("playbook", "report", "reset", "semantic", "store", "systemone", "tasks", "telemetry"),
    *("uninstall", "upgrade", "usage"),
)
"""Commands of the TypeScript Clio Coder that this one doesn't have."""


@hookimpl
def manifest() -> Manifest:
    return Manifest(
        "Folders, layered settings and project trust",
        Envelope(
            sends=(LoadSettings, SaveSettings, GrantTrust),
            sends_if_served=(ChangeSession, ReviewExtensions, KeepApproved),
            handles=(
                *(FindDirectories, LoadSettings, SaveSettings, CheckTrust, GrantTrust),
                *(Diagnose, RunSlashCommand, Act),
            ),
        ),
    )


@hookimpl
def commands() -> list[Command]:
    return [
        Command("paths", "cli:paths", "Show where settings, data, state and caches are kept."),
        Command("config", "cli:inspect", "Inspect the settings, or trust a project's files."),
        Command("config inspect", "cli:inspect", "Show each setting and where it comes from."),
        Command("config trust", "cli:trust", "Review or approve a project's own configuration."),
        Command("version", "cli:version", "Show the version."),
        *(Command(name, "cli:unsupported", "", hidden=True, unparsed=True) for name in UNSUPPORTED),
    ]


@hookimpl
def slash_commands(session: Session) -> list[SlashCommand]:
    return [
        SlashCommand("settings", "Show and change settings", "[filter]"),
        SlashCommand("config", "The same as /settings", "[filter]"),
        SlashCommand("trust", "Review and approve the project's configuration", "[surface]"),
        SlashCommand("reload settings", "Read the settings files again"),
    ]


@hookimpl
def connect(bus: Bus) -> None:
    from clio_coder.builtin_plugins.settings.service import Service

    service = Service(bus)
    bus.handle(FindDirectories, service.find_directories)
    bus.handle(LoadSettings, service.load)
    bus.handle(SaveSettings, service.save)
    bus.handle(CheckTrust, service.check_trust)
    bus.handle(GrantTrust, service.grant_trust)
    bus.handle(Diagnose, service.diagnose)
    bus.handle(RunSlashCommand, service.run_command)
    bus.handle(Act, service.act)
