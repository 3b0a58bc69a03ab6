"""Tools from MCP servers."""

from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.builtin_plugins.mcp.contract import PART_ENVELOPE
from clio_coder.schemas import sessions, settings
from clio_coder.schemas.addons import AddServers, ListPackages
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.sandbox import Redact, Spawn
from clio_coder.schemas.views import SlashCommand

PLUGIN = Plugin(
    __name__,
    {
        sessions.PrepareSession: "contract:prepare",
        AddServers: "service:McpService.add",
        Diagnose: "service:diagnose",
        SlashCommand(
            "mcp", "Show the MCP servers", "[start ID|reload]"
        ): "service:McpService.command",
        Command("mcp", "List, test and trust MCP servers"): "cli:list_servers",
        Command("mcp list", "List the servers, starting none"): "cli:list_servers",
        Command("mcp test", "Start a server and list its tools"): "cli:try_server",
        Command("mcp trust", "Approve a server of this project or of a plugin"): "cli:trust",
        Command("mcp login", "Sign in to an HTTP server"): "cli:login",
        Command("mcp logout", "Delete that sign-in"): "cli:logout",
        Command("mcp untrust", "Withdraw that approval"): "cli:untrust",
    },
    sends=(settings.LoadSettings, Spawn, Redact, sessions.Notice),
    sends_if_served=(ListPackages,),
    hosts=PART_ENVELOPE,
)
