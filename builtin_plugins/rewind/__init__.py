"""Snapshots of the workspace, and going back to one."""

from functools import cache
from typing import TYPE_CHECKING

from clio_coder.schemas.agent import RewindConversation, SubmitPrompt, Tell, TurnEnded
from clio_coder.schemas.doctor import Diagnose, Finding
from clio_coder.schemas.hooks import hookimpl
from clio_coder.schemas.models import FirstRequestSent
from clio_coder.schemas.plugins import Command, Envelope, Manifest
from clio_coder.schemas.rewind import CopyTurnStart, RecordChanges, SnapshotLimits, SnapshotSettings
from clio_coder.schemas.sandbox import DescribeSandbox
from clio_coder.schemas.sessions import (
    GetSession,
    Notice,
    ReadJournal,
    Session,
    SessionClosed,
    SessionDeleted,
    TallySession,
)
from clio_coder.schemas.settings import FindDirectories, LoadSettings, Section
from clio_coder.schemas.tools import AdmitCall, ReviewResult
from clio_coder.schemas.views import (
    Act,
    AskUser,
    FetchDetail,
    Node,
    Response,
    RunSlashCommand,
    SlashCommand,
)

if TYPE_CHECKING:
    from clio_coder.builtin_plugins.rewind.guard import Guard
    from clio_coder.builtin_plugins.rewind.views import Panels
    from clio_coder.kernel.bus import Bus

SETTINGS = (FindDirectories, LoadSettings)


@hookimpl
def manifest() -> Manifest:
    return Manifest(
        "Snapshots of the workspace, and going back to one",
        Envelope(
            sends=(
                GetSession,
                ReadJournal,
                TallySession,
                Notice,
                RewindConversation,
                Tell,
                DescribeSandbox,
                *SETTINGS,
            ),
            sends_if_served=(AskUser,),
            handles=(RunSlashCommand, Act, FetchDetail, Diagnose, RecordChanges, CopyTurnStart),
            listens=(FirstRequestSent, SessionDeleted),
            overhears=(TurnEnded, SessionClosed),
            guards=((SubmitPrompt, "hooks"), (AdmitCall, "snapshot"), (ReviewResult, "record")),
        ),
    )


@hookimpl
def settings_sections() -> list[type[Section]]:
    return [SnapshotSettings, SnapshotLimits]


@hookimpl
def slash_commands(session: Session) -> list[SlashCommand]:
    return [
        SlashCommand("rewind", "Undo the agent's changes since a message or step", "[number]"),
        SlashCommand("undo", "Undo what the last message led to", yields=True),
        SlashCommand("diff", "Show what this session has changed"),
    ]


@hookimpl
def commands() -> list[Command]:
    return [
        Command("rewind list", "cli:list_snapshots", "List, preview and restore snapshots"),
        Command("rewind preview", "cli:preview", "Show what restoring a snapshot would change"),
        Command("rewind restore", "cli:restore", "Undo the agent's changes since a snapshot"),
        Command("rewind export", "cli:export", "Copy a snapshot into the project's repository"),
    ]


@hookimpl
def connect(bus: "Bus") -> None:
    from clio_coder.builtin_plugins.rewind.watches import Watches

    watches = Watches(bus)

    # Every prompt wakes this plugin, and the first model request must not wait for the rest.
    @cache
    def guard() -> "Guard":
        from clio_coder.builtin_plugins.rewind.guard import Guard

        return Guard(bus, watches)

    async def panels(session: Session) -> "Panels":
        watch = await watches.of(session)
        history = await watch.history()
        from clio_coder.builtin_plugins.rewind.views import Panels

        return Panels(bus, session, watch, history)

    async def command(request: RunSlashCommand) -> Response:
        return await (await panels(request.session)).command(request)

    async def act(request: Act) -> Response:
        return await (await panels(request.session)).act(request)

    async def detail(request: FetchDetail) -> Node:
        return await (await panels(request.session)).detail(request.key)

    async def diagnose(request: Diagnose) -> list[Finding]:
        from clio_coder.builtin_plugins.rewind import doctor

        return await doctor.diagnose(bus, request)

    bus.guard(SubmitPrompt, "hooks", watches.begin_turn)
    bus.listen(TurnEnded, watches.end_turn)
    # It keeps its own deadline, so that being late asks the judge instead of refusing outright.
    bus.guard(AdmitCall, "snapshot", lambda gate: guard().admit(gate), seconds=float("inf"))
    bus.guard(ReviewResult, "record", lambda gate: guard().settle(gate), seconds=float("inf"))
    bus.handle(RecordChanges, lambda request: guard().record(request))
    bus.handle(CopyTurnStart, lambda request: guard().copy_turn_start(request))
    bus.listen(FirstRequestSent, lambda event: guard().warm(event))
    bus.listen(SessionClosed, lambda event: guard().forget(event))
    bus.listen(SessionDeleted, lambda event: guard().erase(event))
    bus.handle(RunSlashCommand, command)
    bus.handle(Act, act)
    bus.handle(FetchDetail, detail)
    bus.handle(Diagnose, diagnose)
