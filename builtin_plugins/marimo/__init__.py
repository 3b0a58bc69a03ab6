"""A live marimo notebook, in the conversations that the user adds it to."""

from clio_coder.builtin_plugins.common.plugin import IfLoaded, Plugin, When
from clio_coder.builtin_plugins.marimo.contract import UseNotebook, choice_file
from clio_coder.schemas.addons import AddonSwitched, DescribeAddon, SwitchAddon
from clio_coder.schemas.browser import HideServer, ShowServer
from clio_coder.schemas.sandbox import ExplainCommandEffects, Spawn
from clio_coder.schemas.sessions import SessionClosed
from clio_coder.schemas.tools import Tool
from clio_coder.schemas.views import SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        When(
            lambda session: choice_file(session).exists(),
            Tool("marimo", UseNotebook, on_demand=True),
        ): "notebooks:Notebooks.use",
        DescribeAddon: "notebooks:Notebooks.describe",
        SwitchAddon: "notebooks:Notebooks.switch",
        IfLoaded(SessionClosed): "notebooks:Notebooks.forget",
        SlashCommand(
            "marimo", "Add a live notebook to this conversation", "[FILE | off]"
        ): "notebooks:Notebooks.run_command",
    },
    sends=(Spawn, ExplainCommandEffects, ShowServer, HideServer, AddonSwitched),
)
