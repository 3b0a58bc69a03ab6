"""`/rewind`, `/undo` and `/diff`."""

import math
import re
from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from clio_coder.builtin_plugins.common.text import counted, one_line
from clio_coder.builtin_plugins.rewind import restore, wording
from clio_coder.builtin_plugins.rewind.history import History
from clio_coder.builtin_plugins.rewind.plan import Plan, RestoreOptions, Step, worth_listing
from clio_coder.builtin_plugins.rewind.records import Snapshot, in_thread
from clio_coder.builtin_plugins.rewind.restore import PlanChanged
from clio_coder.builtin_plugins.rewind.sessions import SessionState, SessionStates
from clio_coder.builtin_plugins.rewind.wording import read_number
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import AddNote, RewindConversation
from clio_coder.schemas.conversation import UserMessage
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.rewind import SnapshotSettings
from clio_coder.schemas.sessions import ReadJournal, Session
from clio_coder.schemas.views import (
    Act,
    AskUser,
    Box,
    Button,
    Buttons,
    Diff,
    FetchDetail,
    Field,
    Item,
    Items,
    Label,
    Node,
    Option,
    Question,
    Response,
    RunSlashCommand,
    Table,
    View,
)

MAX_MESSAGE_CHARACTERS = 100
BUTTON_HINTS = ("“With ignored files”", "“Everything”")
REWIND_HINTS = ("“With ignored files” in /rewind", "“Everything” in /rewind")
"""For where those buttons are not on the screen."""
UNDO_OPTIONS = (Option("conversation", "Files and conversation"), Option("files", "Files only"))


class RewindViews:
    """A preview's id holds its options and its plan's digest, so actions share no state."""

    def __init__(self, bus: Bus, session: Session, state: SessionState, history: History) -> None:
        self._bus, self._session, self._state, self._history = bus, session, state, history

    async def command(self, command: RunSlashCommand) -> Response:
        if command.name == "diff":
            return await self._diff()
        if command.name == "undo":
            return await self._undo()
        if command.arguments:
            return await self._preview(RestoreOptions(read_number(command.arguments)))
        return await self._list()

    async def act(self, act: Act) -> Response:
        if act.action == "preview":
            return await self._preview(RestoreOptions(read_number(act.key or "")))
        if act.action == "back" or act.view_id.count("-") != 3:
            return await self._list()
        _, number, flags, digest = act.view_id.split("-")
        options = RestoreOptions(read_number(number), ignored="i" in flags, everything="e" in flags)
        if act.action in ("ignored", "everything"):
            return await self._preview(options._replace(**{act.action: True}))  # type: ignore[arg-type]
        return await self._apply(options, digest, goes_back=act.action == "conversation")

    async def _undo(self) -> Response:
        snapshots, _ = await in_thread(restore.overview, self._history)
        turns = groupby(_not_undone(snapshots), lambda pair: pair[0].occasion.journal_length)
        starts = (list(steps)[-1] for length, steps in turns if length is not None)
        if not (start := next((first for first, files in starts if files), None)):
            return Response("There is nothing to undo. /rewind lists every snapshot.")
        options = RestoreOptions(start.number)
        plan, _, unkept = await in_thread(restore.preview, self._history, options)
        body = Box((_changes(plan), *_warnings(plan, unkept, REWIND_HINTS)))
        message = re.sub("</?system-note>", "", start.occasion.message.partition("\n\n")[0])
        title = f"Undo “{one_line(message, MAX_MESSAGE_CHARACTERS)}”?"
        question = Question(
            "question", title, (Field("undo", "Take back", options=UNDO_OPTIONS),), body
        )
        # The user typed the command, so they are there to answer even under yolo.
        asked = AskUser(replace(self._session, autonomy="default"), question)
        answer = await self._bus.request(asked)
        if answer.by != "user" or not (chosen := answer.values.get("undo")):
            return Response("Nothing was changed.")
        return await self._apply(options, plan.digest, goes_back=chosen == ("conversation",))

    async def _apply(self, options: RestoreOptions, digest: str, *, goes_back: bool) -> Response:
        await self._bus.caught_up()
        if self._state.running_turn:
            # It would write over the files as they come back.
            raise UserError("A turn is running, so nothing was changed. Stop it first.")
        try:
            return await self._restore(options, digest, goes_back=goes_back)
        except PlanChanged as change:
            return await self._preview(options, f"{change} This is the new plan.")

    async def detail(self, key: str) -> Node:
        preview = await in_thread(restore.preview, self._history, RestoreOptions(read_number(key)))
        return _changes(preview.plan)

    def _none_yet(self) -> Response:
        is_off = self._session.settings.of(SnapshotSettings).snapshots == "off"
        return Response("Snapshots are off (safety.snapshots)." if is_off else wording.NONE_YET)

    async def _list(self) -> Response:
        snapshots, cut_short = await in_thread(restore.overview, self._history)
        if not (snapshots or cut_short):
            return self._none_yet()
        items = []
        for _, group in groupby(snapshots, lambda pair: pair[0].occasion.journal_length):
            steps = list(group)
            first, files = steps[-1]
            if message := one_line(first.occasion.message, MAX_MESSAGE_CHARACTERS):
                items.append(Item(f"#{first.number}", f"“{message}”", wording.difference(files)))
            indent = "  " if message else ""
            items += [
                Item(str(step.number), indent + wording.title(step), wording.difference(n))
                for step, n in steps
            ]
        body: Node = Items(tuple(items), action="preview", has_detail=True)
        if cut_short:
            body = Box((Label(restore.advice(cut_short), tone="warning"), body), gap=1)
        meta = counted(len(snapshots), "snapshot")
        return Response(view=View(self._bus.name, "list", body, "Rewind", meta, "panel"))

    async def _preview(self, options: RestoreOptions, warning: str = "") -> Response:
        plan, diff, unkept = await in_thread(restore.preview, self._history, options)
        nodes = (
            Label(warning, tone="warning") if warning else None,
            _changes(plan),
            *_warnings(plan, unkept, BUTTON_HINTS),
            None if options.everything else Label(wording.UNTOUCHED, dim=True),
            Buttons(_buttons(plan, options)),
            Diff(diff) if diff else None,
        )
        body = Box(tuple(filter(None, nodes)), gap=1)
        flags = ("i" if options.ignored else "") + ("e" if options.everything else "")
        id_ = f"preview-{options.number}-{flags}-{plan.digest}"
        title, meta = f"Rewind to #{options.number}", wording.occasion(plan.snapshot)
        return Response(view=View(self._bus.name, id_, body, title, meta, "panel"))

    async def _restore(self, options: RestoreOptions, digest: str, *, goes_back: bool) -> Response:
        session, message = self._session.id, None
        restored = await in_thread(restore.restore, self._history, options, digest)
        text = wording.outcome(restored, "/rewind", REWIND_HINTS)
        occasion = restored.plan.snapshot.occasion
        if goes_back and occasion.journal_length is not None:
            entries = await self._bus.request(ReadJournal(session, occasion.journal_length))
            message = next((e.typed for e in entries if isinstance(e, UserMessage)), None)
            await self._bus.request(RewindConversation(session, occasion.journal_length))
            text += "\nThe conversation is back where it was before that turn."
        if restored.undo:
            await self._bus.request(AddNote(session, wording.for_the_model(restored.plan)))
        return Response(text, fill=message)

    async def _diff(self) -> Response:
        if (found := await in_thread(restore.since_first, self._history)) is None:
            return self._none_yet()
        plan = found.plan
        if not (plan.steps or plan.conflicts):
            return Response("This session has changed nothing.")
        others = wording.named([self._history.name_of(step.path) for step in plan.conflicts])
        nodes = (
            _files(plan, wording.FORWARD),
            Label(f"Changed by someone else too, and not shown: {others}.") if others else None,
            Diff(found.diff) if found.diff else None,
        )
        body = Box(tuple(filter(None, nodes)), gap=1)
        meta = counted(len(worth_listing(plan.steps + plan.conflicts)), "file")
        return Response(view=View(self._bus.name, "diff", body, "Changes in this session", meta))


def _not_undone(snapshots: list[tuple[Snapshot, int]]) -> Iterator[tuple[Snapshot, int]]:
    """Leave out of the snapshots, which come newest first, those that a restore went back past."""
    floor = math.inf
    for snapshot, files in snapshots:
        if snapshot.number >= floor:
            continue
        if target := re.fullmatch(r"before rewinding to #(\d+)", snapshot.occasion.reason):
            floor = int(target[1])
        else:
            yield snapshot, files


def _files(plan: Plan, verbs: tuple[str, str, str]) -> Table | None:
    return Table(("change", "path"), tuple(wording.rows(plan, verbs))) if plan.steps else None


def _changes(plan: Plan) -> Node:
    return _files(plan, wording.BACKWARD) or Label(wording.nothing_to_do(plan))


def _warnings(plan: Plan, unkept: list[Step], hints: tuple[str, str]) -> list[Label]:
    return [Label(line, tone="warning") for line in wording.cautions(plan, unkept, hints)]


def _buttons(plan: Plan, options: RestoreOptions) -> tuple[Button, ...]:
    has_turn = plan.snapshot.occasion.journal_length is not None
    offers = (
        (plan.steps, Button("restore", "Restore files", "r", primary=True)),
        (has_turn, Button("conversation", "Restore files and conversation", "c")),
        (plan.ignored, Button("ignored", "With ignored files", "i")),
        (not options.everything, Button("everything", "Everything", "e")),
        (True, Button("back", "Back", "b")),
    )
    return tuple(button for applies, button in offers if applies)


async def answer(bus: Bus, request: RunSlashCommand | Act | FetchDetail) -> Response | Node:
    state = await bus.instance(SessionStates).state_for(request.session)
    views = RewindViews(bus, request.session, state, await state.history())
    if isinstance(request, FetchDetail):
        return await views.detail(request.key)
    return await (views.act(request) if isinstance(request, Act) else views.command(request))
