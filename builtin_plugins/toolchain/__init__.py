"""Installs outside programs without root."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.models import Progress
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.settings import FindDirectories
from clio_coder.schemas.toolchain import FindInstalled, InstallPackage

PLUGIN = Plugin(
    __name__,
    {
        FindInstalled: "packages:handle_find",
        InstallPackage: "packages:handle_install",
        Diagnose: "packages:diagnose",
        Command(
            "tools install", "Install bubblewrap, llama.cpp or node, without root"
        ): "packages:install_command",
        Command("tools list", "Show which outside programs are here"): "packages:list_command",
    },
    sends=(FindDirectories, Progress),
)
