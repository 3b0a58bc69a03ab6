"""The skill tool and options. The rest of the plugin loads only where there is content."""

import os

from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER, find_upwards, has_any_folder
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions
from clio_coder.schemas.addons import ContentPackage, ListPackages
from clio_coder.schemas.agent import TurnEnded
from clio_coder.schemas.plugins import Envelope, Flag
from clio_coder.schemas.tools import AdmitCall, Footprint, ToolRequest
from clio_coder.schemas.views import RunSlashCommand

STATE_FILE = "plugins/state.json"
EXTRA_SKILL = Flag(("--skill",), "Add this skill, or folder of skills. May be repeated.", "PATH")
NO_SKILLS = Flag(("--no-skills",), "Leave out every skill but those of --skill.")


class UseSkill(ToolRequest):
    """Load a skill's instructions by name. Any other words search the skills."""

    name: str

    def footprint(self) -> Footprint:
        return Footprint("read", self.name)


PART_ENVELOPE = Envelope(
    handles=(UseSkill, RunSlashCommand),
    listens=(sessions.SessionClosed, TurnEnded),
    guards=((AdmitCall, "hooks"),),
)
"""The envelope of the part that is attached once a session has any content."""


async def prepare(bus: Bus, request: sessions.PrepareSession) -> None:
    session, kept = request.session, ("skills", "prompts", "commands", "playbooks", STATE_FILE)
    if EXTRA_SKILL.names[0] in bus.flags or has_any_folder(session, *kept):
        from clio_coder.builtin_plugins.skills.service import SkillService

        await bus.instance(SkillService).prepare(session)


async def list_packages(bus: Bus, request: ListPackages) -> list[ContentPackage]:
    settings = request.settings
    projects = find_upwards(
        f"{PROJECT_FOLDER}/{STATE_FILE}", settings.project_root, request.workspace
    )
    if not (projects or os.path.lexists(settings.directories.config / STATE_FILE)):
        return []
    from clio_coder.builtin_plugins.skills.packages import list_active

    return await list_active(bus, request)
