"""The one path of every tool call: check, describe, gate, run, review, journal."""

from clio_coder.builtin_plugins.admission.contract import Gateway, ResultSettings
from clio_coder.builtin_plugins.common.plugin import Plugin
from clio_coder.schemas import tools
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import Record

PLUGIN = Plugin(
    __name__,
    {
        tools.ListTools: "catalog:Catalog.toolset",
        tools.CallTool: "pipeline:call_tool",
        tools.VetCall: "pipeline:vet_call",
        tools.Tool(Gateway.name, Gateway): "catalog:Catalog.gateway",
    },
    sends=(
        *(tools.AdmitCall, tools.ToolRequest, tools.ReviewResult),
        *(tools.CallAdmitted, tools.CallFinished),
        *(tools.ToolStarted, tools.DiscoverTools, Record, Redact),
    ),
    settings=[ResultSettings],
)
