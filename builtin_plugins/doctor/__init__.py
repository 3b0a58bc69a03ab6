"""Reports on the installation: the health of each plugin, and how they are wired."""

from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.settings import FindDirectories, LoadSettings
from clio_coder.schemas.views import RunSlashCommand, SlashCommand


@hookimpl
def manifest() -> Manifest:
    return Manifest(
        "Reports on the installation",
        Envelope(
            sends=(Diagnose, FindDirectories, LoadSettings), handles=(Diagnose, RunSlashCommand)
        ),
    )


@hookimpl
def commands() -> list[Command]:
    return [
        Command("doctor", "cli:doctor", "Check the installation, and say how to mend it."),
        Command("plugins", "envelopes:plugins", "Show what each plugin sends, handles and guards."),
    ]


@hookimpl
def slash_commands(session: Session) -> list[SlashCommand]:
    return [SlashCommand("doctor", "Check the installation", "[verbose]")]


@hookimpl
def connect(bus: Bus) -> None:
    from functools import partial

    from clio_coder.builtin_plugins.doctor.programs import diagnose
    from clio_coder.builtin_plugins.doctor.report import run_command

    bus.handle(Diagnose, diagnose)
    bus.handle(RunSlashCommand, partial(run_command, bus))
