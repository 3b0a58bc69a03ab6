"""Skills, prompts, playbooks and the plugin packages that carry them."""

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions
from clio_coder.schemas.agent import TurnEnded
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.library import ContentPackage, ListPackages
from clio_coder.schemas.plugins import Command, Envelope, Flag, Manifest
from clio_coder.schemas.settings import CheckTrust, LoadSettings, Settings
from clio_coder.schemas.tools import AdmitCall, Footprint, ToolRequest
from clio_coder.schemas.views import RunSlashCommand, SlashCommand

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.skills.service import Service

STATE_FILE = "plugins/state.json"
EXTRA_SKILL = Flag(("--skill",), "Add this skill, or folder of skills. May be repeated.", "PATH")
NO_SKILLS = Flag(("--no-skills",), "Leave out every skill but those of --skill.")


class UseSkill(ToolRequest):
    """Load a skill's instructions by name. Any other words search the skills."""

    name: str

    def footprint(self) -> Footprint:
        return Footprint("read", self.name)


WITH_CONTENT = Envelope(
    handles=(UseSkill, RunSlashCommand),
    listens=(sessions.SessionClosed, TurnEnded),
    guards=((AdmitCall, "hooks"),),
)
"""Of the part that is attached once a session has any content."""


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(LoadSettings, CheckTrust, sessions.Notice),
        handles=(sessions.PrepareSession, ListPackages, RunSlashCommand, Diagnose),
        hosts=WITH_CONTENT,
    )
    return Manifest("Skills, prompts and plugin packages", envelope)


@hookimpl
def connect(bus: Bus) -> None:
    @cache
    def service() -> "Service":
        from clio_coder.builtin_plugins.skills.service import Service

        return Service(bus)

    async def prepare(request: sessions.PrepareSession) -> None:
        from clio_coder.builtin_plugins.common.project_files import has_any_folder

        session, kept = request.session, ("skills", "prompts", "commands", "playbooks", STATE_FILE)
        if EXTRA_SKILL.names[0] in bus.flags or has_any_folder(session, *kept):
            await service().prepare(session)

    async def list_packages(request: ListPackages) -> list[ContentPackage]:
        has_any = _has_any(request.settings, request.workspace, (STATE_FILE,))
        return await service().list_packages(request) if has_any else []

    bus.handle(sessions.PrepareSession, prepare)
    bus.handle(ListPackages, list_packages)
    bus.handle(RunSlashCommand, lambda request: service().command(request))
    bus.handle(Diagnose, lambda request: service().diagnose(request))


def _has_any(settings: Settings, workspace: Path, names: tuple[str, ...]) -> bool:
    """Whether the user or the project keeps any of these. If not, none of our code loads."""
    from clio_coder.builtin_plugins.common.paths import PROJECT_FOLDER
    from clio_coder.builtin_plugins.common.project_files import nearest

    return any(
        os.path.lexists(f"{settings.directories.config}/{name}")
        or nearest(f"{PROJECT_FOLDER}/{name}", settings.project_root, workspace)
        for name in names
    )


@hookimpl
def flags() -> list[Flag]:
    return [EXTRA_SKILL, NO_SKILLS]


@hookimpl
def commands() -> list[Command]:
    return [
        Command("library", "cli:list_all", "Install and list skills, prompts and playbooks."),
        Command("library list", "cli:list_all", "List the packages, skills and prompts here."),
        Command("library install", "cli:install", "Install a plugin package from a folder."),
        Command("library remove", "cli:remove", "Remove a plugin package."),
    ]


@hookimpl
def slash_commands() -> list[SlashCommand]:
    return [
        SlashCommand("skills", "List the skills and playbooks"),
        SlashCommand("skill", "Use a skill or a playbook", "NAME [TASK]"),
        SlashCommand("library", "List the plugin packages and prompts"),
        SlashCommand("reload library", "Read skills, prompts and packages again"),
    ]
