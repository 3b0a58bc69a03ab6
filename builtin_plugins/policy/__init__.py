"""Rules that route each call."""

from typing import TYPE_CHECKING

from clio_coder.builtin_plugins.policy.declared import AllowSettings, ReviewSettings
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.doctor import Diagnose
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.policy import FindClosedPaths, FindProjectClosedPaths, ListPathRules
from clio_coder.schemas.sandbox import DescribeSandbox
from clio_coder.schemas.sessions import Notice, PrepareSession, SessionClosed
from clio_coder.schemas.settings import CheckTrust, LoadSettings, Section
from clio_coder.schemas.tools import AdmitCall

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.policy.guard import Guard


@hookimpl
def manifest() -> Manifest:
    return Manifest(
        "Rules that route each call",
        Envelope(
            sends=(DescribeSandbox, CheckTrust, LoadSettings, Notice),
            handles=(
                PrepareSession,
                FindClosedPaths,
                FindProjectClosedPaths,
                ListPathRules,
                Diagnose,
            ),
            overhears=(FirstRequestSent, SessionClosed),
            guards=((AdmitCall, "rules"), (AdmitCall, "snapshot")),
        ),
    )


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [AllowSettings, ReviewSettings]


@hookimpl
def commands() -> list[Command]:
    return [Command("safety explain", "cli:explain", "Show how a shell command would be routed")]


@hookimpl
def connect(bus: Bus) -> None:
    import sys
    from functools import cache
    from importlib import import_module

    import trio

    from clio_coder.builtin_plugins.policy.project import Rulebook

    rulebook, guard_module = Rulebook(bus), f"{__name__}.guard"

    # The parser and the rules load while the model answers its first request.
    async def warm_up(_: FirstRequestSent) -> None:
        if guard_module not in sys.modules:
            await trio.to_thread.run_sync(import_module, guard_module)

    @cache
    def guard() -> "Guard":
        from clio_coder.builtin_plugins.policy.guard import Guard

        guard = Guard(bus, rulebook)
        bus.listen(SessionClosed, guard.forget)
        return guard

    bus.handle(PrepareSession, rulebook.prepare)
    bus.handle(FindProjectClosedPaths, rulebook.project_closed_paths)
    bus.handle(FindClosedPaths, rulebook.closed_paths)
    bus.handle(ListPathRules, rulebook.path_rules)
    bus.handle(Diagnose, rulebook.diagnose)
    bus.listen(FirstRequestSent, warm_up)
    bus.listen(SessionClosed, rulebook.forget)
    bus.guard(AdmitCall, "rules", lambda gate: guard().admit(gate))
    bus.guard(AdmitCall, "snapshot", lambda gate: guard().note_consent(gate))
