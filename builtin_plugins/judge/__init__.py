"""A model that reviews what leaves the sandbox, or what no snapshot can undo."""

from typing import TYPE_CHECKING

from clio_coder.builtin_plugins.judge.declared import JudgeSettings
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions
from clio_coder.schemas.agent import Interrupt, Tell
from clio_coder.schemas.approvals import AddGrant, IsGranted
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.models import FirstRequestSent, Generate, Progress, ResolveRoute
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.research import ReviewGain
from clio_coder.schemas.sandbox import DescribeSandbox, Redact
from clio_coder.schemas.settings import LoadSettings, Section
from clio_coder.schemas.tools import AdmitCall
from clio_coder.schemas.views import Act, ViewShown

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.judge.guard import Judge


@hookimpl
def manifest() -> Manifest:
    envelope = Envelope(
        sends=(
            *(ResolveRoute, Generate, Redact, DescribeSandbox, LoadSettings, Tell, Interrupt),
            *(sessions.GetSession, sessions.ReadJournal, sessions.RecordFact),
            *(sessions.Notice, ViewShown, IsGranted, AddGrant),
        ),
        handles=(Act, Diagnose, ReviewGain),
        listens=(sessions.SessionOpened,),
        overhears=(FirstRequestSent, sessions.SessionClosed, Progress),
        guards=((AdmitCall, "judge"),),
    )
    return Manifest("A model that reviews what leaves the sandbox", envelope)


@hookimpl
def connect(bus: Bus) -> None:
    from functools import cache
    from math import inf

    from clio_coder.builtin_plugins.judge.readiness import Readiness

    # Every session wakes this plugin, and most never need a verdict.
    @cache
    def judge() -> "Judge":
        from clio_coder.builtin_plugins.judge.guard import Judge

        return Judge(bus)

    readiness = Readiness(bus)
    bus.listen(sessions.SessionOpened, readiness.on_opened)
    bus.listen(FirstRequestSent, readiness.on_request)
    bus.listen(sessions.SessionClosed, readiness.on_closed)
    bus.handle(Diagnose, readiness.diagnose)
    # The judge keeps its own time: a late guard would be a hard block, and no card would open.
    bus.guard(AdmitCall, "judge", lambda gate: judge().admit(gate), seconds=inf)
    bus.handle(ReviewGain, lambda request: judge().review(request))
    bus.handle(Act, lambda act: judge().overrides.allow(act))


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [JudgeSettings]


@hookimpl
def commands() -> list[Command]:
    return [Command("safety eval", "cli:evaluate", "Score a model as the judge")]
