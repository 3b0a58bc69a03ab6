"""Reports on the installation: the health of each plugin, and how they are wired."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.settings import FindDirectories, LoadSettings
from clio_coder.schemas.views import SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        Diagnose: "checkup:diagnose",
        SlashCommand("doctor", "Check the installation", "[verbose]"): "checkup:slash_command",
        Command("doctor", "Check the installation, and say how to mend it"): "checkup:doctor",
        Command("plugins", "Show what each plugin sends, handles and guards"): "checkup:plugins",
    },
    sends=(Diagnose, FindDirectories, LoadSettings),
)
