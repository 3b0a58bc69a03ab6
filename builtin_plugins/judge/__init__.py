"""A model that reviews what leaves the sandbox, or what no snapshot can undo."""

from math import inf

from clio_coder.builtin_plugins.common.plugin import Guard, IfLoaded, Plugin
from clio_coder.builtin_plugins.judge.contract import JudgeSettings
from clio_coder.schemas import sessions
from clio_coder.schemas.agent import AddNote, Interrupt
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.models import FirstRequestSent, Generate, Progress, ResolveRoute
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.policy import AddGrant, IsGranted
from clio_coder.schemas.research import ReviewGain
from clio_coder.schemas.sandbox import DescribeSandbox, Redact
from clio_coder.schemas.settings import LoadSettings
from clio_coder.schemas.tools import AdmitCall
from clio_coder.schemas.views import Act, ViewShown

PLUGIN = Plugin(
    __name__,
    {
        sessions.SessionOpened: "readiness:Readiness.on_opened",
        IfLoaded(FirstRequestSent): "readiness:Readiness.on_request",
        IfLoaded(sessions.SessionClosed): "readiness:Readiness.on_closed",
        Diagnose: "readiness:Readiness.diagnose",
        # The judge keeps its own time: a late guard would be a hard block, and no card would open.
        Guard(AdmitCall, "judge", seconds=inf): "guard:admit",
        Act: "guard:Overrides.allow",
        ReviewGain: "verdicts:review_gain",
        Command("safety eval", "Score a model as the judge"): "cli:evaluate",
    },
    sends=(
        *(ResolveRoute, Generate, Redact, DescribeSandbox, LoadSettings, AddNote, Interrupt),
        *(sessions.GetSession, sessions.ReadJournal, sessions.RecordFact),
        *(sessions.Notice, ViewShown, IsGranted, AddGrant),
    ),
    settings=[JudgeSettings],
    wired_by_commands=(Progress,),
)
