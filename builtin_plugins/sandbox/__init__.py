"""Contains programs and redacts secrets."""

from clio_coder.builtin_plugins.common.plugin import Guard, IfLoaded, Plugin
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.models import FirstRequestSent, ListKeys
from clio_coder.schemas.policy import ListPathRules
from clio_coder.schemas.rewind import RecordChanges
from clio_coder.schemas.sandbox import (
    DescribeSandbox,
    ExplainCommandEffects,
    FindUnpushedSecrets,
    Redact,
    RunToEnd,
    SandboxSettings,
    Spawn,
)
from clio_coder.schemas.sessions import GetSession, SessionClosed
from clio_coder.schemas.tools import ReviewResult

PLUGIN = Plugin(
    __name__,
    {
        Redact: "secrets.redaction:KnownSecrets.redact",
        Guard(ReviewResult, "redact", seconds=600): "service:Sandbox.review_result",
        DescribeSandbox: "service:Sandbox.describe",
        Spawn: "service:Sandbox.spawn",
        RunToEnd: "service:Sandbox.run_to_end",
        ExplainCommandEffects: "service:Sandbox.review_aftermath",
        FindUnpushedSecrets: "service:Sandbox.find_unpushed",
        Diagnose: "service:Sandbox.diagnose",
        FirstRequestSent: "service:Sandbox.warm",
        IfLoaded(SessionClosed): "service:Sandbox.forget",
    },
    sends=(ListKeys, GetSession),
    sends_if_served=(RecordChanges, ListPathRules),
    settings=[SandboxSettings],
)
