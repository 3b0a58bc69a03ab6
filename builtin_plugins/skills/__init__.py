"""Skills, prompts, playbooks and the plugin packages that carry them."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.builtin_plugins.skills.contract import EXTRA_SKILL, NO_SKILLS, PART_ENVELOPE
from clio_coder.schemas import sessions
from clio_coder.schemas.addons import ListPackages
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.settings import CheckTrust, LoadSettings
from clio_coder.schemas.views import SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        sessions.PrepareSession: "contract:prepare",
        ListPackages: "contract:list_packages",
        Diagnose: "service:diagnose",
        SlashCommand("skills", "List the skills and playbooks"): "service:SkillService.command",
        SlashCommand(
            "skill", "Use a skill or a playbook", "NAME [TASK]"
        ): "service:SkillService.command",
        SlashCommand(
            "library", "List the plugin packages and prompts"
        ): "service:SkillService.command",
        SlashCommand(
            "reload library", "Read skills, prompts and packages again"
        ): "service:SkillService.command",
        Command("library", "Install and list skills, prompts and playbooks"): "cli:list_all",
        Command("library list", "List the packages, skills and prompts here"): "cli:list_all",
        Command("library install", "Install a plugin package from a folder"): "cli:install",
        Command("library remove", "Remove a plugin package"): "cli:remove",
    },
    sends=(LoadSettings, CheckTrust, sessions.Notice),
    hosts=PART_ENVELOPE,
    flags=[EXTRA_SKILL, NO_SKILLS],
)
