"""What the user has allowed: grants, added folders, and the log of decisions."""

import hashlib
from pathlib import Path

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.conversation import decision_in, root_of, subject_of
from clio_coder.builtin_plugins.common.fs import absolute_path, is_under, resolved, write_atomically
from clio_coder.builtin_plugins.common.locks import locked
from clio_coder.builtin_plugins.common.storage import read_stored
from clio_coder.builtin_plugins.common.text import encodable, local_time, one_line
from clio_coder.kernel.bus import Bus
from clio_coder.schemas.agent import AddNote
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import Fact
from clio_coder.schemas.errors import UsageError
from clio_coder.schemas.policy import AddGrant, Decision, IsGranted
from clio_coder.schemas.sandbox import Redact
from clio_coder.schemas.sessions import ChangeSession, ReadJournal, RecordFact, Session
from clio_coder.schemas.tools import AdmitCall
from clio_coder.schemas.views import Act, Item, Items, Response, RunSlashCommand, View

VERSION = 1
KIND = "grants"
SYSTEM_FOLDERS = (
    *("/bin", "/boot", "/etc", "/lib", "/lib64", "/sbin", "/usr"),
    *("/dev", "/proc", "/run", "/sys"),
)
DECIDERS = {
    "user": "by you",
    "judge": "by the judge",
    "timeout": "as you didn't answer in time",
    "nobody": "as nobody was there",
    "autonomy": "by yolo",
}


class SavedGrant(Data):
    """One exact command, one file, or one tool of an outside server."""

    key: str
    label: str
    rules: tuple[str, ...]
    """What was asked. A call that raises some other concern is judged again."""


class GrantsFile(Data):
    version: int = VERSION
    projects: dict[str, tuple[SavedGrant, ...]] = {}


async def is_granted(bus: Bus, request: IsGranted) -> bool:
    root, key = await root_of(bus, request.gate.session), _key(request.gate)
    grants = (*await _of_session(bus, root), *_of_project(root))
    allowed = {rule for grant in grants if grant.key == key for rule in grant.rules}
    return bool(allowed) and all(ask.rule in allowed for ask in request.gate.asks)


async def add_grant(bus: Bus, request: AddGrant) -> None:
    gate = request.gate
    root = await root_of(bus, gate.session)
    is_specific = gate.footprint.command or gate.footprint.writes
    subject = subject_of(gate) if is_specific else gate.call.name
    label = await bus.request(Redact(root.settings, root.workspace, encodable(subject)))
    grant = SavedGrant(_key(gate), one_line(label, 300), tuple(ask.rule for ask in gate.asks))
    if request.scope == "session":
        await _save(bus, root, (*await _of_session(bus, root), grant))
    else:
        _change_project(root, add=(grant,))


async def show_grants(bus: Bus, request: RunSlashCommand) -> Response:
    return await _list(bus, request.session)


async def add_folder(bus: Bus, request: RunSlashCommand) -> Response:
    session, name = request.session, request.arguments.strip().strip("\"'")
    folder, ours = resolved(absolute_path(session.workspace, name)), session.settings.directories
    if not (name and folder.is_dir()):
        raise UsageError(f"{one_line(name) or 'Nothing'} is not a folder. Use: /add-dir PATH")
    is_protected = is_under(folder, map(Path, (*SYSTEM_FOLDERS, *msgspec.structs.astuple(ours))))
    if is_protected or is_under(resolved(Path.home()), [folder]):
        raise UsageError(
            f"{folder} holds your home, the system or clio-coder. Name a narrower one."
        )
    folders = tuple(dict.fromkeys((*session.added_folders, folder)))
    await bus.request(ChangeSession(session.id, added_folders=folders))
    await bus.request(AddNote(session.id, f"The user has made {folder} writable."))
    return Response(f"{folder} is writable in this conversation. /grants takes that back.")


async def remove_grant(bus: Bus, act: Act) -> Response:
    session, (scope, _, key) = act.session, (act.key or "").partition(":")
    if scope == "folder":
        kept = tuple(folder for folder in session.added_folders if str(folder) != key)
        session = await bus.request(ChangeSession(session.id, added_folders=kept))
    elif scope == "session":
        grants = await _of_session(bus, session)
        await _save(bus, session, tuple(grant for grant in grants if grant.key != key))
    else:
        _change_project(session, without=key)
    return replace(await _list(bus, session), text="Removed.")


async def _list(bus: Bus, session: Session) -> Response:
    scopes = {"session": await _of_session(bus, session), "project": _of_project(session)}
    items = [Item(f"folder:{path}", str(path), "writable") for path in session.added_folders]
    items += [
        Item(f"{scope}:{grant.key}", grant.label, f"allowed for this {scope}")
        for scope, grants in scopes.items()
        for grant in grants
    ]
    if not items:
        return Response("Nothing is allowed beyond the defaults and your settings.")
    body = Items(tuple(items), "remove")
    return Response(view=View(bus.name, KIND, body, "Grants", "choose one to remove it", "panel"))


async def _of_session(bus: Bus, root: Session) -> tuple[SavedGrant, ...]:
    facts = (e for e in await bus.request(ReadJournal(root.id)) if isinstance(e, Fact))
    lists = [f.data["all"] for f in facts if (f.plugin, f.kind) == (bus.name, KIND)]
    return msgspec.convert(lists[-1] if lists else (), tuple[SavedGrant, ...])


async def _save(bus: Bus, root: Session, grants: tuple[SavedGrant, ...]) -> None:
    await bus.request(RecordFact(root.id, KIND, {"all": msgspec.to_builtins(grants)}))


def _key(gate: AdmitCall) -> str:
    footprint = gate.footprint
    what = (gate.call.name, footprint.command, footprint.cwd, footprint.writes, footprint.urls)
    return hashlib.sha256(ascii(what).encode()).hexdigest()


def _project_key(session: Session) -> str:
    return ascii(str(session.project_root))[1:-1]


def _file(session: Session) -> Path:
    return session.settings.directories.config / "grants.json"


def _of_project(session: Session) -> tuple[SavedGrant, ...]:
    return read_stored(_file(session), GrantsFile, VERSION).projects.get(_project_key(session), ())


def _change_project(
    session: Session, *, add: tuple[SavedGrant, ...] = (), without: str = ""
) -> None:
    with locked(_file(session)):
        projects = read_stored(_file(session), GrantsFile, VERSION).projects
        kept = (grant for grant in projects.get(_project_key(session), ()) if grant.key != without)
        projects[_project_key(session)] = (*kept, *add)
        write_atomically(_file(session), msgspec.json.encode(GrantsFile(VERSION, projects)), 0o600)


async def show_decisions(bus: Bus, request: RunSlashCommand) -> Response:
    entries = await bus.request(ReadJournal(request.session.id))
    decisions = list(filter(None, map(decision_in, entries)))
    if not decisions:
        return Response("Nothing has been decided in this conversation.")
    items = tuple(_decision_item(str(n), decision) for n, decision in enumerate(decisions, 1))
    meta = f"{sum(decision.by != 'user' for decision in decisions)} decided without you"
    return Response(view=View(bus.name, "decisions", Items(items), "Decisions", meta))


def _decision_item(key: str, decision: Decision) -> Item:
    verdict = f"{decision.outcome.capitalize()} {DECIDERS[decision.by]}"
    return Item(
        key,
        f"{verdict}: {decision.subject}",
        decision.detail,
        local_time(decision.at),
        tone="warning" if decision.outcome == "refused" else None,
    )
