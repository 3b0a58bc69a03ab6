"""Rules that route each call."""

from clio_coder.builtin_plugins.common.plugin import Guard, IfLoaded, Plugin
from clio_coder.builtin_plugins.policy.contract import AllowSettings, ReviewSettings
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.plugins import Command
from clio_coder.schemas.policy import FindClosedPaths, FindProjectClosedPaths, ListPathRules
from clio_coder.schemas.sandbox import DescribeSandbox
from clio_coder.schemas.sessions import Notice, PrepareSession, SessionClosed
from clio_coder.schemas.settings import CheckTrust, LoadSettings
from clio_coder.schemas.tools import AdmitCall, CallAdmitted

PLUGIN = Plugin(
    __name__,
    {
        PrepareSession: "project:SessionRules.prepare",
        FindClosedPaths: "project:SessionRules.closed_paths",
        FindProjectClosedPaths: "project:SessionRules.project_closed_paths",
        ListPathRules: "project:SessionRules.path_rules",
        Diagnose: "project:SessionRules.diagnose",
        Guard(AdmitCall, "rules"): "routing:PolicyGuard.admit",
        CallAdmitted: "routing:PolicyGuard.note_consent",
        IfLoaded(FirstRequestSent): "project:warm_up",
        IfLoaded(SessionClosed): ("project:SessionRules.forget", "routing:PolicyGuard.forget"),
        Command("safety explain", "Show how a shell command would be routed"): "cli:explain",
    },
    sends=(DescribeSandbox, CheckTrust, LoadSettings, Notice),
    settings=[AllowSettings, ReviewSettings],
)
