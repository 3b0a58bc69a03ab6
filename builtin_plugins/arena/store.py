"""Stored matches and votes."""

import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from clio_coder.builtin_plugins.common.fs import resolved, write_atomically
from clio_coder.builtin_plugins.common.locks import holding, is_held
from clio_coder.builtin_plugins.common.storage import append_line
from clio_coder.builtin_plugins.common.text import encodable, one_line
from clio_coder.builtin_plugins.common.workspace import PROJECT_FOLDER, ignored_folder
from clio_coder.schemas.arena import CheckSummary, MatchStatus
from clio_coder.schemas.bus import Data
from clio_coder.schemas.conversation import Usage
from clio_coder.schemas.errors import NewerFormat, UserError
from clio_coder.schemas.reader import FileError, load_bytes

VERSION = 1
LABELS = "ABCD"
DRAWS = ("tie", "both-bad")
MAX_BYTES = 1 << 30
STOPPED = "The match was stopped. Each diff holds what was made by then."
TYPESCRIPT_NOTE = (
    "The TypeScript Clio Coder ran this match, so answers and figures may be missing here."
)


class Versioned(Data, rename="camel"):
    schema_version: int


Stored = TypeVar("Stored", bound=Versioned)


class Facts(Data, rename="camel"):
    """What a contender did, and what it cost."""

    answer: str = ""
    error: str = ""
    seconds: float = 0.0
    usage: Usage = Usage()
    session_id: str = ""
    calls: int = 0
    files: int = 0
    added: int = 0
    removed: int = 0
    check: CheckSummary | None = None
    outputs: tuple[str, ...] = ()
    in_submodules: tuple[str, ...] = ()


class Contender(Data, rename="camel"):
    target: str
    model: str
    index: int
    status: str = "running"
    facts: Facts = Facts()

    @property
    def name(self) -> str:
        return f"{self.target}/{self.model}"


class MatchFile(Versioned):
    id: str
    created_at: str
    status: MatchStatus
    prompt: str
    seed: int
    order: tuple[int, ...]
    """For each label in turn, its contender."""
    contenders: tuple[Contender, ...]
    isolation: Literal["worktree", "read-only"] = "worktree"
    suite: str | None = None
    baseline_sha: str | None = None
    check: str | None = None
    notes: tuple[str, ...] = (TYPESCRIPT_NOTE,)
    """Only a match of the TypeScript product lacks this key."""

    def __post_init__(self) -> None:
        datetime.fromisoformat(self.created_at)
        if not 2 <= len(self.order) <= 4 or sorted(self.order) != [*range(len(self.contenders))]:
            raise ValueError("`order` must name each of two to four contenders once")

    @property
    def labelled(self) -> dict[str, Contender]:
        return {LABELS[place]: self.contenders[index] for place, index in enumerate(self.order)}


class VoteFile(Versioned):
    match_id: str
    choice: str
    voted_at: str
    note: str | None = None
    replaced: bool = False


class MatchStore:
    def __init__(self, project_root: Path) -> None:
        self._root = project_root
        self._folder = project_root / PROJECT_FOLDER / "arena"

    def _ids(self) -> list[str]:
        return [path.parent.name for path in self._folder.glob("*/match.json")]

    def all(self) -> tuple[list[tuple[MatchFile, VoteFile | None]], list[str]]:
        """Return the matches with their votes, the oldest first, and why any others are missing."""
        found, problems = [], []
        for id_ in sorted(self._ids()):
            try:
                found.append((match := self._load(id_), self.vote(match)))
            except (UserError, OSError) as error:
                problems.append(str(error))
        return sorted(found, key=lambda pair: pair[0].created_at), problems

    def find(self, name: str) -> MatchFile:
        ids = self._ids()
        found = [name] if name in ids else [id_ for id_ in ids if name and id_.startswith(name)]
        if len(found) != 1:
            problem = "More than one match begins with" if found else "There is no match"
            raise UserError(f"{problem} {one_line(name)}. See: clio-coder arena list")
        return self._load(found[0])

    def _load(self, id_: str) -> MatchFile:
        path = self._folder / id_ / "match.json"
        match = replace(_read(path, MatchFile), id=id_)
        if match.status != "running" or is_held(path.with_name("run.lock")):
            return match
        # It may have ended between the read and the test of the lock.
        match = replace(_read(path, MatchFile), id=id_)
        if match.status != "running":
            return match
        contenders = tuple(
            replace(one, status="interrupted") if one.status == "running" else one
            for one in match.contenders
        )
        note = "The match was cut short. For work that it left, see: clio-coder worktrees"
        return replace(match, status="failed", contenders=contenders, notes=(*match.notes, note))

    def save(self, match: MatchFile) -> None:
        _write_json(self._writable_path(match.id, "match.json"), match)

    def save_part(self, match: MatchFile, contender: Contender, suffix: str, data: bytes) -> None:
        name = f"contender-{contender.index}.{suffix}"
        write_atomically(self._writable_path(match.id, name), data)

    def keep_outputs(self, match: MatchFile, label: str, top: Path, names: Sequence[str]) -> Path:
        folder = self._writable_path(match.id, f"output-{label}")
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(top / name, folder / name)
        return folder

    def add_outputs(self, match: MatchFile, label: str, top: Path) -> list[str]:
        """Copy in the kept files that the project lacks. Hidden ones may be settings, and stay."""
        folder, added = self._folder / match.id / f"output-{label}", []
        for source in sorted(folder.rglob("*")):
            name = source.relative_to(folder)
            is_plain = source.is_file() and resolved(source) == resolved(folder) / name
            is_free = not os.path.lexists(top / name) and resolved(top / name) == top / name
            if is_plain and is_free and not any(part.startswith(".") for part in name.parts):
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, top / name)
                added.append(encodable(str(name)))
        return added

    def diff(self, match: MatchFile, contender: Contender) -> bytes:
        with suppress(FileNotFoundError):
            path = self._folder / match.id / f"contender-{contender.index}.diff"
            return load_bytes(path, MAX_BYTES)
        return b""

    def vote(self, match: MatchFile) -> VoteFile | None:
        path = self._folder / match.id / "vote.json"
        if not path.exists():
            return None
        vote = _read(path, VoteFile)
        if vote.choice not in (*match.labelled, *DRAWS):
            raise FileError(str(path), "names no contender of its match. Delete it to vote again")
        return vote

    def save_vote(self, vote: VoteFile) -> None:
        _write_json(self._writable_path(vote.match_id, "vote.json"), vote)
        append_line(self._writable_path("votes.jsonl"), vote)

    def run_lock(self, id_: str) -> AbstractContextManager[None]:
        return holding(self._writable_path(id_, "run.lock"))

    def _writable_path(self, *names: str) -> Path:
        path = ignored_folder(self._root, "arena").joinpath(*names)
        if path.is_symlink() or path.parent.is_symlink():
            raise UserError(f"{path} is behind a link, so nothing was written there.")
        path.parent.mkdir(exist_ok=True)
        return path


def _write_json(path: Path, value: Versioned) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def _read(path: Path, kind: type[Stored]) -> Stored:
    data = load_bytes(path, MAX_BYTES)
    try:
        if msgspec.json.decode(data, type=Versioned).schema_version > VERSION:
            raise NewerFormat(path)
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        problem = f"is damaged, or in a form that only the TypeScript Clio Coder reads ({error})"
        raise FileError(str(path), f"{problem}. Mend it, or move it away") from None
