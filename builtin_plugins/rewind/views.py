"""`/rewind` and `/diff`."""

from collections.abc import Sequence

from clio_coder.builtin_plugins.common.text import counted
from clio_coder.builtin_plugins.rewind import restore, wording
from clio_coder.builtin_plugins.rewind.compare import Change, worth_listing
from clio_coder.builtin_plugins.rewind.history import History
from clio_coder.builtin_plugins.rewind.restore import Plan, Wish
from clio_coder.builtin_plugins.rewind.threads import in_thread
from clio_coder.builtin_plugins.rewind.watches import Watch
from clio_coder.builtin_plugins.rewind.wording import read_number
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import RewindConversation, Tell
from clio_coder.schemas.errors import UserError
from clio_coder.schemas.rewind import SnapshotSettings
from clio_coder.schemas.sessions import Session
from clio_coder.schemas.views import (
    Act,
    Box,
    Button,
    Buttons,
    Diff,
    Item,
    Items,
    Label,
    Node,
    Response,
    RunSlashCommand,
    Table,
    View,
)

PREVIEW = "preview-"
"""A preview's id ends in its snapshot's number, so that no state is kept between actions."""


class Panels:
    def __init__(self, bus: Bus, session: Session, watch: Watch, history: History) -> None:
        self._bus, self._session, self._watch, self._history = bus, session, watch, history

    async def command(self, command: RunSlashCommand) -> Response:
        if command.name == "diff":
            return await self._diff()
        if command.arguments:
            return await self._preview(read_number(command.arguments))
        return await self._list()

    async def act(self, act: Act) -> Response:
        match act.action:
            case "preview":
                return await self._preview(read_number(act.key or ""))
            case "restore" | "ignored" | "conversation":
                await self._bus.caught_up()
                if self._watch.running_turn:
                    # It would write over the files as they come back.
                    raise UserError("A turn is running, so nothing was changed. Stop it first.")
                return await self._restore(
                    read_number(act.view_id.removeprefix(PREVIEW)), act.action
                )
        return await self._list()

    async def detail(self, key: str) -> Node:
        plan = await in_thread(restore.make_plan, self._history, Wish(read_number(key)))
        return _files(plan.changes, wording.BACKWARD) or Label(wording.nothing_to_do(plan))

    def _none_yet(self) -> Response:
        is_off = self._session.settings.of(SnapshotSettings).snapshots == "off"
        return Response("Snapshots are off (safety.snapshots)." if is_off else wording.NONE_YET)

    async def _list(self) -> Response:
        snapshots, cut_short = await in_thread(restore.overview, self._history)
        if not (snapshots or cut_short):
            return self._none_yet()
        items = tuple(
            Item(str(snapshot.number), wording.title(snapshot), wording.difference(snapshot, files))
            for snapshot, files in snapshots
        )
        body: Node = Items(items, action="preview", has_detail=True)
        if cut_short:
            body = Box((Label(restore.advice(cut_short), tone="warning"), body), gap=1)
        meta = counted(len(items), "snapshot")
        return Response(view=View(self._bus.name, "list", body, "Rewind", meta, "panel"))

    async def _preview(self, number: int) -> Response:
        plan, diff = await in_thread(restore.preview, self._history, Wish(number))
        offer = f"It can also bring back {wording.rescued(plan.rescued)}"
        nodes = (
            _files(plan.changes, wording.BACKWARD) or Label(wording.nothing_to_do(plan)),
            Label(offer) if plan.rescued else None,
            *(Label(line, tone="warning") for line in wording.cautions(plan)),
            Label(wording.UNTOUCHED, dim=True),
            Buttons(_buttons(plan)),
            Diff(diff) if diff else None,
        )
        body = Box(tuple(filter(None, nodes)), gap=1)
        title, meta = f"Rewind to #{number}", wording.occasion(plan.snapshot)
        return Response(view=View(self._bus.name, f"{PREVIEW}{number}", body, title, meta, "panel"))

    async def _restore(self, number: int, action: str) -> Response:
        session = self._session.id
        wish = Wish(number, ignored=action == "ignored")
        restored = await in_thread(restore.restore, self._history, wish)
        text = wording.outcome(restored, "/rewind")
        length = restored.plan.snapshot.occasion.journal_length
        if action == "conversation" and length is not None:
            await self._bus.request(RewindConversation(session, length))
            text += "\nThe conversation is back where it was before that turn."
        if restored.undo:
            await self._bus.request(Tell(session, wording.for_the_model(restored.plan)))
        return Response(text)

    async def _diff(self) -> Response:
        if (found := await in_thread(restore.since_first, self._history)) is None:
            return self._none_yet()
        changes, diff = found
        if not (files := _files(changes, wording.FORWARD)):
            return Response("Nothing has changed since this session's first snapshot.")
        body = Box((files, Diff(diff)), gap=1) if diff else files
        meta = counted(len(worth_listing(changes)), "file")
        return Response(view=View(self._bus.name, "diff", body, "Changes in this session", meta))


def _files(changes: Sequence[Change], verbs: tuple[str, str, str]) -> Table | None:
    return Table(("change", "path"), tuple(wording.rows(changes, verbs))) if changes else None


def _buttons(plan: Plan) -> tuple[Button, ...]:
    has_turn = plan.snapshot.occasion.journal_length is not None
    offers = (
        (plan.changes, Button("restore", "Restore files", "r", primary=True)),
        (plan.rescued, Button("ignored", "Restore, with rescued files", "i")),
        (has_turn, Button("conversation", "Restore files and conversation", "c")),
        (True, Button("back", "Back", "b")),
    )
    return tuple(button for applies, button in offers if applies)
