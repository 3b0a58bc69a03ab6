"""The sessions that are open in this process, and what a child gets from its parent."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import asdict, replace

from clio_coder.builtin_plugins.common.fs import is_under, resolved
from clio_coder.builtin_plugins.common.storage import Appender, drop_torn_end
from clio_coder.builtin_plugins.common.text import encodable, timestamp
from clio_coder.builtin_plugins.sessions.journal import VERSION, Header, Journal, Line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas import sessions
from clio_coder.schemas.conversation import AssistantMessage, Compacted, Entry, Fact, Rewound, Usage
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.models import BUILT_IN_RUNTIME
from clio_coder.schemas.sessions import Authority, ModelChoice, Notice, OpenSession, Session
from clio_coder.schemas.settings import LoadSettings, Settings

Limit = TypeVar("Limit", int, float)
CHOICE, FOLDERS, MODE = "choice", "folders", "mode"
TORN = "The session ended while writing a record. That one is dropped, and all before it are whole."


def _narrowed(wanted: Authority, parent: Authority) -> Authority:
    """Return what a child may do: only what it asks for and its parent may do too."""
    lists = [tools for tools in (wanted.tools, parent.tools) if tools is not None]
    commands = wanted.allowed_commands or parent.allowed_commands
    return Authority(
        read_only=wanted.read_only or parent.read_only,
        network=wanted.network and parent.network,
        tools=frozenset.intersection(*lists) if lists else None,
        denied_tools=wanted.denied_tools | parent.denied_tools,
        scope=tuple(dict.fromkeys(parent.scope + wanted.scope)),
        allowed_commands=tuple(words for words in commands if words in parent.allowed_commands),
        max_calls=_lower(wanted.max_calls, parent.max_calls),
        max_cost_usd=_lower(wanted.max_cost_usd, parent.max_cost_usd),
    )


def _lower(*limits: Limit | None) -> Limit | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _merged(base: ModelChoice, wanted: ModelChoice, settings: Settings) -> ModelChoice:
    changes = {name: value for name, value in asdict(wanted).items() if value is not None}
    if wanted.target is not None:
        # A model's name means nothing at another target.
        changes["model"] = wanted.model
    elif wanted.model and _names_a_target(wanted.model, settings):
        changes["target"] = None
    return replace(base, **changes)


def _names_a_target(model: str, settings: Settings) -> bool:
    first, slash, _ = model.partition("/")
    is_configured = f"targets.{first}" in settings.origins
    return bool(slash) and (is_configured or first in ("local", BUILT_IN_RUNTIME))


class SessionState:
    """An open session with its entries and spending. Closing `resources` frees its journal."""

    def __init__(self, session: Session, journal: Journal, load: LoadSettings) -> None:
        self.session, self.journal, self.load_settings = session, journal, load
        self.entries: list[Entry] = []
        self.usage = self.with_children = Usage()
        self.known_cost_usd = 0.0
        self.resources = ExitStack()
        self._appender: Appender | None = None
        self._is_always_read_only = session.authority.read_only

    def set_mode(self, mode: sessions.Mode) -> None:
        is_read_only = self._is_always_read_only or mode == "plan"
        authority = replace(self.session.authority, read_only=is_read_only)
        self.session = replace(self.session, mode=mode, authority=authority)

    def append(self, entry: Entry) -> None:
        if self._appender is None:
            self._appender = self.resources.enter_context(closing(Appender(self.journal.path)))
        self._appender.append(Line(len(self.entries), timestamp(), entry))
        self.entries.append(entry)
        if isinstance(entry, Rewound):
            self.journal.note_rewinds(self.entries)

    def count(self, spent: Usage, *, is_own: bool) -> None:
        self.known_cost_usd += spent.cost_usd or 0
        self.with_children += spent
        if is_own:
            self.usage += spent


def _spent(entry: Entry) -> Usage | None:
    if isinstance(entry, Fact) and entry.kind == sessions.SPEND:
        return msgspec.convert(entry.data, Usage)
    return entry.usage if isinstance(entry, AssistantMessage | Compacted) else None


class OpenSessions:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._open: dict[str, SessionState] = {}

    def _find(self, session_id: str) -> SessionState:
        if session_id not in self._open:
            raise UserError(f"Session {session_id} is not open.")
        return self._open[session_id]

    async def open(self, request: OpenSession) -> Session:
        state = await self._new_state(request)
        try:
            state.resources.enter_context(state.journal.locked())
            notices = self._load(state) if request.resume else []
            state.session = await self._with_autonomy(state.session, request.autonomy)
        except BaseException:
            self._release(state, is_unused=not request.resume)
            raise
        session = state.session
        self._open[session.id] = state
        self._bus.publish(sessions.SessionOpened(session.id, session))
        if not session.parent_id:
            notices += [Notice(session.id, text, "warning") for text in _warnings(session)]
        for notice in notices:
            self._bus.publish(notice)
        try:
            await self._bus.poll(sessions.PrepareSession(session))
        except BaseException:
            self.close_now(session.id)
            raise
        return session

    async def _new_state(self, request: OpenSession) -> SessionState:
        origin, workspace = self._bus.sender, resolved(request.workspace)
        if not workspace.is_dir():
            raise UsageError(f"{request.workspace} is not a folder, so no session can run there.")
        parent = self._find(request.parent_id).session if request.parent_id else None
        load = LoadSettings(workspace, request.overrides, request.project_root)
        settings = parent.settings if parent else await self._bus.request(load)
        if request.resume:
            journal = Journal.find(settings.directories, request.resume)
            header = journal.header()
            _check_workspace(journal.id, header.workspace, workspace)
        else:
            listed = request.listed and not parent
            header = Header(
                VERSION, timestamp(), encodable(str(workspace)), origin, request.parent_id, listed
            )
            journal = Journal.create(settings.directories, header)
        authority = _narrowed(request.authority, parent.authority) if parent else request.authority
        session = Session(
            id=journal.id,
            workspace=workspace,
            project_root=settings.project_root,
            folder=journal.folder,
            origin=origin,
            settings=settings,
            parent_id=request.parent_id,
            attended=request.attended and not parent,
            is_worktree=request.is_worktree or bool(parent and parent.is_worktree),
            authority=authority,
            choice=_merged(parent.choice if parent else ModelChoice(), request.choice, settings),
            began_at=header.began_at,
            agent=request.agent,
            added_folders=parent.added_folders if parent and not request.is_worktree else (),
            mode=_child_mode(parent, request.is_worktree),
        )
        return SessionState(session, journal, load)

    def _load(self, state: SessionState) -> list[Notice]:
        state.entries, damaged = state.journal.load()
        state.journal.note_rewinds(state.entries)
        choice = ModelChoice()
        for entry in state.entries:
            if spent := _spent(entry):
                state.count(spent, is_own=True)
            if not (isinstance(entry, Fact) and entry.plugin == self._bus.name):
                continue
            if entry.kind == CHOICE:
                choice = msgspec.convert(entry.data, ModelChoice)
            elif entry.kind == FOLDERS:
                folders = tuple(map(Path, entry.data["paths"]))
                state.session = replace(state.session, added_folders=folders)
            elif entry.kind == MODE:
                state.set_mode(entry.data["mode"] if state.session.attended else "work")
        session = state.session
        state.session = replace(session, choice=_merged(choice, session.choice, session.settings))
        notices = [Notice(session.id, TORN)] if drop_torn_end(state.journal.path) else []
        if damaged:
            lines = ", ".join(map(str, damaged[:10])) + (", …" if damaged[10:] else "")
            place = f"{state.journal.path} is damaged at line {lines}."
            notices.append(Notice(session.id, f"{place} Every whole record was loaded.", "warning"))
        return notices

    async def _with_autonomy(self, session: Session, wanted: str | None) -> Session:
        if session.parent_id:
            # A child is never freer than its parent. Even an unconfined one stays sandboxed.
            level = self._find(session.parent_id).session.autonomy
            return replace(session, autonomy="default" if wanted == "default" else level)
        if wanted is None and session.attended and session.mode != "ask":
            wanted = session.settings.of(sessions.AutonomySettings).autonomy
        if wanted != "yolo":
            return replace(session, autonomy="default")
        if not self._bus.serves(sessions.GrantAutonomy):
            raise UsageError("yolo needs the approvals plugin. Use --autonomy default.")
        return replace(session, autonomy=await self._bus.request(sessions.GrantAutonomy(session)))

    async def get(self, request: sessions.GetSession) -> Session:
        return self._find(request.session_id).session

    async def change(self, request: sessions.ChangeSession) -> Session:
        state = self._find(request.session_id)
        if request.reload_settings:
            settings = await self._bus.request(state.load_settings)
            # It may have closed meanwhile.
            state = self._find(request.session_id)
            state.session = replace(state.session, settings=settings)
            await self._reload_others(request.session_id)
        if request.added_folders is not None:
            paths = [encodable(str(folder)) for folder in request.added_folders]
            self._append(state, Fact(self._bus.name, FOLDERS, {"paths": paths}))
            state.session = replace(state.session, added_folders=request.added_folders)
        if request.choice:
            self._append(state, Fact(self._bus.name, CHOICE, msgspec.to_builtins(request.choice)))
            state.session = replace(state.session, choice=request.choice)
        if request.mode and request.mode != state.session.mode:
            self._append(state, Fact(self._bus.name, MODE, {"mode": request.mode}))
            state.set_mode(request.mode)
            self._pass_mode_down(state)
        if request.mode == "ask":
            request = replace(request, autonomy="default")  # Under yolo nobody would be asked.
        elif request.autonomy == "yolo" and state.session.mode == "ask":
            return await self.change(replace(request, mode="work"))
        if request.autonomy:
            level = (await self._with_autonomy(state.session, request.autonomy)).autonomy
            state.session = replace(state.session, autonomy=level)
        self._bus.publish(sessions.SessionChanged(request.session_id, state.session))
        if request.autonomy == "default":
            for child in self._children(request.session_id):
                await self.change(sessions.ChangeSession(child, autonomy="default"))
        return state.session

    def _pass_mode_down(self, parent: SessionState) -> None:
        """Workers that already run are held to a stricter mode too, until they end."""
        for child in map(self._find, self._children(parent.session.id)):
            authority = _narrowed(child.session.authority, parent.session.authority)
            mode = _child_mode(parent.session, child.session.is_worktree)
            child.session = replace(child.session, authority=authority, mode=mode)
            self._pass_mode_down(child)

    async def _reload_others(self, changed_id: str) -> None:
        """Go in the order of opening, so that children can take their parents' new settings."""
        for session_id, state in list(self._open.items()):
            if session_id == changed_id:
                continue
            parent = self._open.get(state.session.parent_id or "")
            try:
                if parent:
                    settings = parent.session.settings
                else:
                    settings = await self._bus.request(state.load_settings)
            except UserError as error:
                self._bus.publish(Notice(session_id, f"The old settings stay. {error}", "warning"))
                continue
            state.session = replace(state.session, settings=settings)
            self._bus.publish(sessions.SessionChanged(session_id, state.session))

    async def close(self, request: sessions.CloseSession) -> None:
        self.close_now(request.session_id)

    def close_now(self, session_id: str) -> None:
        for child in self._children(session_id):
            self.close_now(child)
        if state := self._open.pop(session_id, None):
            self._release(state, is_unused=not state.entries)
            self._bus.publish(sessions.SessionClosed(session_id))

    def _children(self, session_id: str) -> list[str]:
        return [id_ for id_, other in self._open.items() if other.session.parent_id == session_id]

    def _release(self, state: SessionState, *, is_unused: bool) -> None:
        with state.resources:
            if is_unused:
                state.journal.remove_if_empty()

    async def record(self, request: sessions.Record) -> None:
        self._append(self._find(request.session_id), request.entry)

    async def record_fact(self, request: sessions.RecordFact) -> None:
        fact = Fact(self._bus.sender, request.kind, request.data)
        self._append(self._find(request.session_id), fact)

    def _append(self, state: SessionState, entry: Entry) -> None:
        index = len(state.entries)
        state.append(entry)
        if spent := _spent(entry):
            state.count(spent, is_own=True)
            ancestor = state
            while ancestor.session.parent_id:
                ancestor = self._open[ancestor.session.parent_id]
                ancestor.count(spent, is_own=False)
        self._bus.publish(sessions.Recorded(state.session.id, entry, index))

    async def read(self, request: sessions.ReadJournal) -> list[Entry]:
        return self._find(request.session_id).entries[request.start :]

    async def totals(self, request: sessions.GetSessionTotals) -> sessions.SessionTotals:
        state = self._find(request.session_id)
        return sessions.SessionTotals(
            len(state.entries), state.usage, state.with_children, state.known_cost_usd
        )


def _child_mode(parent: Session | None, is_worktree: bool) -> sessions.Mode:
    """A worktree's edits are asked about when they are merged."""
    return "ask" if parent and parent.mode == "ask" and not is_worktree else "work"


def _check_workspace(session_id: str, stored: str, workspace: Path) -> None:
    # A project that was moved takes its sessions along.
    if stored and stored != encodable(str(workspace)) and Path(stored).is_dir():
        raise UsageError(f"Session {session_id} belongs to {stored}. Resume it from that folder.")


def _warnings(session: Session) -> list[str]:
    warnings = list(session.settings.notices)
    if is_under(resolved(Path.home()), [session.workspace]):
        warnings.append(
            f"{session.workspace} is or holds your home folder, so it is read-only. "
            "To have files changed, start in a subfolder."
        )
    return warnings
