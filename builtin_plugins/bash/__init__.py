"""Runs shell commands."""

from clio_coder.builtin_plugins.bash.contract import Bash, Jobs
from clio_coder.builtin_plugins.common.plugin import IfLoaded, Plugin
from clio_coder.schemas import sessions, views
from clio_coder.schemas.agent import Wake
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.sandbox import ExplainCommandEffects, FindUnpushedSecrets, Spawn
from clio_coder.schemas.tools import CallTool, Tool, ToolOutput

PLUGIN = Plugin(
    __name__,
    {
        Tool("bash", Bash): "jobs:run_bash",
        sessions.PrepareSession: "contract:prepare",
        Tool("jobs", Jobs, on_demand=True, gist="background commands"): "jobs:JobTable.manage",
        views.Act: "jobs:JobTable.act",
        sessions.WarnOfClosing: "jobs:JobTable.warn",
        IfLoaded(sessions.SessionClosed): "jobs:JobTable.forget",
        views.SlashCommand(
            "jobs", "List, follow and stop jobs", "[follow N | stop N]", yields=True
        ): "jobs:JobTable.command",
        Command(
            "job", "Run a job that outlives its conversation (for our own use)"
        ): "kept_jobs:run",
    },
    sends=(
        *(Spawn, ExplainCommandEffects, FindUnpushedSecrets, ToolOutput, sessions.Notice),
        *(views.ViewShown, views.ViewCleared),
        *(sessions.OpenSession, sessions.ChangeSession, sessions.CloseSession, CallTool),
    ),
    sends_if_served=(Wake,),
)
