"""What the user has allowed: grants, added folders, yolo, and the log of decisions."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.approvals.contract import ApprovalSettings
from clio_coder.builtin_plugins.approvals.questions import QuestionQueue, approval, is_approved
from clio_coder.builtin_plugins.common.conversation import decision_in, root_of, subject_of
from clio_coder.builtin_plugins.common.fs import is_under, resolved, spelled, write_atomically
from clio_coder.builtin_plugins.common.locks import locked
from clio_coder.builtin_plugins.common.storage import read_stored
from clio_coder.builtin_plugins.common.text import encodable, local_time, one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import Tell
from clio_coder.schemas.approvals import AddGrant, Decision, IsGranted
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import Fact
from clio_coder.schemas.errors import UsageError, UserError
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import (
    Autonomy,
    ChangeSession,
    GrantAutonomy,
    Notice,
    ReadJournal,
    RecordFact,
    Session,
)
from clio_coder.schemas.settings import LoadSettings, SaveSettings
from clio_coder.schemas.tools import AdmitCall
from clio_coder.schemas.views import Act, Item, Items, Label, Response, RunSlashCommand, View

VERSION = 1
KIND = "grants"
SYSTEM_FOLDERS = (
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
)
DECIDERS = {
    "user": "by you",
    "judge": "by the judge",
    "timeout": "as you didn't answer in time",
    "nobody": "as nobody was there",
    "autonomy": "by yolo",
}
PIN = "CLIO_CODER_YOLO_CONFINEMENT"
ALWAYS_CONTAINED = ("research", "arena")


class Allowed(Data):
    """One exact command, one file, or one tool of an outside server."""

    key: str
    label: str
    rules: tuple[str, ...]
    """What was asked. A call that raises some other concern is judged again."""


class Stored(Data):
    version: int = VERSION
    projects: dict[str, tuple[Allowed, ...]] = {}


class Grants:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def covers(self, request: IsGranted) -> bool:
        root, key = await root_of(self._bus, request.gate.session), _key(request.gate)
        grants = (*await self._of_session(root), *_read(root).projects.get(_project(root), ()))
        allowed = {rule for grant in grants if grant.key == key for rule in grant.rules}
        return bool(allowed) and all(ask.rule in allowed for ask in request.gate.asks)

    async def add(self, request: AddGrant) -> None:
        gate = request.gate
        root = await root_of(self._bus, gate.session)
        subject = (
            subject_of(gate) if gate.footprint.command or gate.footprint.writes else gate.call.name
        )
        label = await self._bus.request(Redact(root.settings, root.workspace, encodable(subject)))
        grant = Allowed(_key(gate), one_line(label, 300), tuple(ask.rule for ask in gate.asks))
        if request.scope == "session":
            await self._save(root, (*await self._of_session(root), grant))
        else:
            _change_project(root, add=(grant,))

    async def command(self, request: RunSlashCommand) -> Response:
        if request.name == "grants":
            return await self._list(request.session)
        session, name = request.session, request.arguments.strip().strip("\"'")
        folder, ours = resolved(spelled(session.workspace, name)), session.settings.directories
        if not (name and folder.is_dir()):
            raise UsageError(f"{one_line(name) or 'Nothing'} is not a folder. Use: /add-dir PATH")
        is_kept = is_under(folder, map(Path, (*SYSTEM_FOLDERS, *msgspec.structs.astuple(ours))))
        if is_kept or is_under(resolved(Path.home()), [folder]):
            raise UsageError(
                f"{folder} holds your home, the system or clio-coder. Name a narrower one."
            )
        folders = tuple(dict.fromkeys((*session.added_folders, folder)))
        await self._bus.request(ChangeSession(session.id, added_folders=folders))
        await self._bus.request(Tell(session.id, f"The user has made {folder} writable."))
        return Response(f"{folder} is writable in this conversation. /grants takes that back.")

    async def remove(self, act: Act) -> Response:
        session, (scope, _, key) = act.session, (act.key or "").partition(":")
        if scope == "folder":
            kept = tuple(folder for folder in session.added_folders if str(folder) != key)
            session = await self._bus.request(ChangeSession(session.id, added_folders=kept))
        elif scope == "session":
            await self._save(
                session, tuple(g for g in await self._of_session(session) if g.key != key)
            )
        else:
            _change_project(session, without=key)
        return replace(await self._list(session), text="Removed.")

    async def _list(self, session: Session) -> Response:
        scopes = {
            "session": await self._of_session(session),
            "project": _read(session).projects.get(_project(session), ()),
        }
        items = [Item(f"folder:{path}", str(path), "writable") for path in session.added_folders]
        items += [
            Item(f"{scope}:{grant.key}", grant.label, f"allowed for this {scope}")
            for scope, grants in scopes.items()
            for grant in grants
        ]
        if not items:
            return Response("Nothing is allowed beyond the defaults and your settings.")
        body = Items(tuple(items), "remove")
        return Response(
            view=View(self._bus.name, KIND, body, "Grants", "choose one to remove it", "panel")
        )

    async def _of_session(self, root: Session) -> tuple[Allowed, ...]:
        facts = (e for e in await self._bus.request(ReadJournal(root.id)) if isinstance(e, Fact))
        lists = [f.data["all"] for f in facts if (f.plugin, f.kind) == (self._bus.name, KIND)]
        return msgspec.convert(lists[-1] if lists else (), tuple[Allowed, ...])

    async def _save(self, root: Session, grants: tuple[Allowed, ...]) -> None:
        await self._bus.request(RecordFact(root.id, KIND, {"all": msgspec.to_builtins(grants)}))


def _key(gate: AdmitCall) -> str:
    footprint = gate.footprint
    what = (gate.call.name, footprint.command, footprint.cwd, footprint.writes, footprint.urls)
    return hashlib.sha256(ascii(what).encode()).hexdigest()


def _project(session: Session) -> str:
    return ascii(str(session.project_root))[1:-1]


def _file(session: Session) -> Path:
    return session.settings.directories.config / "grants.json"


def _read(session: Session) -> Stored:
    return read_stored(_file(session), Stored, VERSION)


def _change_project(session: Session, *, add: tuple[Allowed, ...] = (), without: str = "") -> None:
    with locked(_file(session)):
        projects = dict(_read(session).projects)
        kept = (grant for grant in projects.get(_project(session), ()) if grant.key != without)
        projects[_project(session)] = (*kept, *add)
        write_atomically(_file(session), msgspec.json.encode(Stored(VERSION, projects)), 0o600)


async def show_decisions(bus: Bus, request: RunSlashCommand) -> Response:
    entries = await bus.request(ReadJournal(request.session.id))
    decisions = list(filter(None, map(decision_in, entries)))
    if not decisions:
        return Response("Nothing has been decided in this conversation.")
    items = tuple(_item(str(n), decision) for n, decision in enumerate(decisions, 1))
    meta = f"{sum(decision.by != 'user' for decision in decisions)} decided without you"
    return Response(view=View(bus.name, "decisions", Items(items), "Decisions", meta))


def _item(key: str, decision: Decision) -> Item:
    verdict = f"{decision.outcome.capitalize()} {DECIDERS[decision.by]}"
    return Item(
        key,
        f"{verdict}: {decision.subject}",
        decision.detail,
        local_time(decision.at),
        tone="warning" if decision.outcome == "refused" else None,
    )


class Terms(NamedTuple):
    title: str
    field: str
    key: str
    lines: tuple[str, ...]


CONTAINED = Terms(
    "Turn on yolo?",
    "yolo_accepted",
    "safety.yoloAccepted",
    (
        "You won't be asked anything. Commands stay in the sandbox, where there is one.",
        "The judge alone decides on what leaves it, and what it doesn't allow is refused.",
        "Questions take their recommended option. /rewind and /decisions still work.",
    ),
)
UNCONFINED = Terms(
    "Turn on unconfined yolo?",
    "yolo_unconfined_accepted",
    "safety.yoloUnconfinedAccepted",
    (
        "Commands run as you, with your credentials, with no sandbox, judge or card.",
        "The agent can push, publish and delete outside this folder, which /rewind can't undo.",
        "Text in a file or a web page can steer it. Use a machine that you can afford to lose.",
    ),
)


class Yolo:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._queue = bus, bus.instance(QuestionQueue)

    async def grant(self, request: GrantAutonomy) -> Autonomy:
        session = request.session
        if os.geteuid() == 0 and not is_container(os.environ, Path("/")):
            raise UsageError(
                "yolo is refused for root outside a container. Run as another user, or use "
                "--autonomy default. If this is a container, set CLIO_CODER_SANDBOXED=1."
            )
        if _wants_unconfined(session):
            if await self._is_accepted(session, UNCONFINED):
                return "unconfined"
            self._warn(session, f"Unconfined yolo is off, as {UNCONFINED.key} is not true.")
        # With nobody attending, the flag that asked for yolo is the acceptance.
        if not session.attended or await self._is_accepted(session, CONTAINED):
            return "yolo"
        self._warn(session, "yolo was not accepted, so autonomy is default.")
        return "default"

    async def _is_accepted(self, session: Session, terms: Terms) -> bool:
        if getattr(session.settings.of(ApprovalSettings), terms.field):
            return True
        if not session.attended:
            return False
        # The session's own settings are from before any acceptance that was given in it.
        saved = await self._bus.request(LoadSettings(session.workspace))
        if getattr(saved.of(ApprovalSettings), terms.field):
            return True
        question = approval(terms.title, list(map(Label, terms.lines)), "Accept", "Not now")
        if not is_approved(question, await self._queue.put(session, question)):
            return False
        try:
            await self._bus.request(SaveSettings({terms.key: True}))
        except (UserError, OSError) as error:
            self._warn(session, f"Your acceptance wasn't saved, so you'll be asked again. {error}")
        return True

    def _warn(self, session: Session, text: str) -> None:
        self._bus.publish(Notice(session.id, text, "warning"))


def _wants_unconfined(session: Session) -> bool:
    chosen = session.settings.of(ApprovalSettings).yolo_confinement
    if chosen == "contained" or os.environ.get(PIN) == "contained":
        return False
    if session.origin in ALWAYS_CONTAINED:
        raise UsageError(
            f"{session.origin} never runs unconfined, and your safety.yoloConfinement is "
            f"unconfined. To run it contained, set {PIN}=contained."
        )
    return True


def is_container(variables: Mapping[str, str], root: Path) -> bool:
    if variables.get("CLIO_CODER_SANDBOXED") == "1":
        return True
    if variables.get("container") or variables.get("KUBERNETES_SERVICE_HOST"):
        return True
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        return True
    try:
        groups = (root / "proc/1/cgroup").read_bytes()
    except OSError:
        return False
    return re.search(rb"docker|containerd|kubepods|libpod|lxc", groups) is not None
